#include <bit>
#include <limits>

#include "schedules/row_interface.hpp"

namespace samebit {
namespace {

using ir::Expr;
using symbolic::Real;
using symbolic::Word;

constexpr int lowest_rank = std::numeric_limits<std::int32_t>::min();
constexpr int groups_in_flight = 2;
constexpr int token_end = max_vocabulary;

Fold integer_sum() {
  return {0, [](const Expr& a, const Expr& b) { return a + b; }};
}

/// A sum of masses: high * 2^20 + low. The low words of 1024 threads add up without overflow.
struct WideSum {
  static constexpr int low_bits = 20, low_mask = (1 << low_bits) - 1;

  Expr high, low;

  [[nodiscard]] WideSum carried() const { return {high + (low >> low_bits), low & low_mask}; }
  /// The nearest f32 to a sum of at most 2^48.
  [[nodiscard]] Real real() const {
    const WideSum sum = carried();
    return fma(to_real(Word(sum.high >> 4)), 0x1p24F, to_real(Word((sum.high & 15) << low_bits | sum.low)));
  }
};

/// `b` is not negative.
Expr is_at_most(const Real& a, const Real& b) { return equal(less(as_bits(b).expr, as_bits(a).expr), 0); }

/// One block samples one row. Each threshold is found bit by bit, with a scan of the row for each bit. Every thread
/// holds the same state, and reaches every barrier whatever the row's settings are.
class Sampler {
 public:
  Sampler(const RowKernel& kernel, Expr row)
      : kernel_(kernel),
        code_(kernel.code),
        row_(std::move(row)),
        x_(code_, kernel.interface.tensors[RowSlot::x], groups_in_flight),
        own_(code_.registers("own", ir::Type::i32, 2)),
        found_(code_.registers("found", ir::Type::i32, 3)) {}

  void write() {
    Expr token = first_largest();
    if (kernel_.problem.variant.draws) token = draw_unless_greedy(token);
    code_.when(equal(ir::ThreadCode::thread(), 0), [&] {
      const int out = kernel_.interface.tensors[RowSlot::out];
      if (kernel_.problem[RowSlot::out].dtype == DType::i32)
        return code_.store(code_.global(out, {row_}), DType::i32, {token});
      code_.store(code_.global(out, {row_, 0}), DType::i32, {token});
      code_.store(code_.global(out, {row_, 1}), DType::i32, {0});
    });
  }

 private:
  using Visit = std::function<void(const Real& logit, const Expr& rank, const Expr& col)>;

  /// Visits at least the logits of the `count` columns from `first` on whose rank is `least` or more, in ascending
  /// order for each thread. Most groups have none, and cost only their maximum.
  void scan(const Expr& first, const Expr& count, const Expr& least, const Visit& visit) const {
    const int threads = kernel_.team.warps() * warp_size;
    const int span = threads * groups_in_flight * group_size;
    code_.loop("turn", code_.let("turns", tiles_of(count, span)), [&](const Expr& turn) {
      const auto col_of = [&](const Expr& group) {
        return first / group_size * group_size + turn * span +
               (group * threads + ir::ThreadCode::thread()) * group_size;
      };
      code_.repeat("group", groups_in_flight,
                   [&](const Expr& group) { x_.load(group, kernel_.row_of(RowSlot::x, {row_}), col_of(group)); });
      code_.repeat("group", groups_in_flight, [&](const Expr& group) {
        const Expr col = code_.let("col", col_of(group));
        x_.pad(group, col, kernel_.cols());
        Expr largest = x_.at(group, 0).expr;
        for (int index = 1; index < group_size; ++index) largest = max(largest, x_.at(group, index).expr);
        const Expr is_below = less(rank_of(sampled_logit(Real(largest))).expr, least);
        code_.when(equal(is_below, 0) & less(col, first + count), [&] {
          code_.repeat("element", group_size, [&](const Expr& index) {
            const Real logit(code_.let("logit", sampled_logit(x_.at(group, index)).expr));
            visit(logit, code_.let("rank", rank_of(logit).expr), col + index);
          });
        });
      });
    });
  }

  /// It also finds the top rank.
  Expr first_largest() {
    code_.set(own_.at(0), lowest_rank);
    code_.set(own_.at(1), 0);
    scan(0, kernel_.cols(), own_[0], [&](const Real& /*logit*/, const Expr& rank, const Expr& col) {
      code_.set(own_.at(1), select(less(own_[0], rank), col, own_[1]));
      code_.set(own_.at(0), max(own_[0], rank));
    });
    top_rank_ = kernel_.team.across_threads({lowest_rank, ir::max}, {own_[0]})[0];
    return kernel_.team.across_threads({token_end, ir::min},
                                       {select(equal(own_[0], top_rank_), own_[1], token_end)})[0];
  }

  /// Over the logits in the range whose rank is `least` or more; 0 unless `is_wanted`.
  WideSum sum(const Expr& is_wanted, const Expr& first, const Expr& count, const Expr& least,
              const std::function<Expr(const Real& logit)>& weight) const {
    for (const int word : {0, 1}) code_.set(own_.at(word), 0);
    code_.when(is_wanted, [&] {
      scan(first, count, least, [&](const Real& logit, const Expr& rank, const Expr& col) {
        Expr is_left_out = less(rank, least);
        if (first.constant() != 0) is_left_out = is_left_out | less(col, first) | less(first + count - 1, col);
        const WideSum sum =
            WideSum{own_[0], code_.let("low", own_[1] + select(is_left_out, 0, weight(logit)))}.carried();
        code_.set(own_.at(0), sum.high);
        code_.set(own_.at(1), sum.low);
      });
    });
    const std::vector<Expr> words = kernel_.team.across_threads(integer_sum(), {own_[0], own_[1]});
    return {words[0], words[1]};
  }

  WideSum mass(const Expr& is_wanted, const Expr& first, const Expr& count, const Expr& least) const {
    return sum(is_wanted, first, count, least,
               [&](const Real& logit) { return mass_of(logit, top_, inverse_temperature_).expr; });
  }

  /// The greatest rank, up to the top one, from which on the logits are enough; the lowest unless `is_wanted`.
  Expr threshold(const Expr& is_wanted,
                 const std::function<Expr(const Expr& is_tried, const Expr& least)>& are_enough) const {
    const DType dtype = kernel_.problem[RowSlot::x].dtype;
    const int rank_bits = dtype == DType::f32 ? 32 : (dtype == DType::f16 ? 19 : 16);
    code_.set(found_.at(0), lowest_rank);
    code_.loop("bit", rank_bits, [&](const Expr& bit) {
      const Expr probe = code_.let("probe", found_[0] ^ (Expr(lowest_rank) >> bit));
      const Expr is_tried = code_.let("is_tried", is_wanted & equal(less(top_rank_, probe), 0));
      const Expr is_taken = is_tried & are_enough(is_tried, probe);
      code_.set(found_.at(0), select(is_taken, probe, found_[0]));
    });
    return code_.let("threshold", found_[0]);
  }

  [[nodiscard]] Real real_of_row(RowSlot slot, RowSetting setting) const {
    return kernel_.problem.has(slot) ? kernel_.real_at(slot, {row_}) : Real(kernel_.interface.settings[setting]);
  }

  Expr top_k_threshold(const Expr& row_draws) const {
    const Expr k = kernel_.problem.has(RowSlot::top_ks) ? kernel_.index_at(RowSlot::top_ks, row_)
                                                        : kernel_.interface.settings[RowSetting::top_k];
    return threshold(row_draws & less(0, k) & less(k, kernel_.cols()), [&](const Expr& is_tried, const Expr& least) {
      const WideSum count = sum(is_tried, 0, kernel_.cols(), least, [](const Real& /*logit*/) { return 1; });
      return equal(less((count.high << WideSum::low_bits) + count.low, k), 0);
    });
  }

  Expr top_p_threshold(const Expr& row_draws, const Expr& kept) const {
    const Real top_p = real_of_row(RowSlot::top_ps, RowSetting::top_p);
    const Expr is_wanted = code_.let("filters", row_draws & filters(top_p).expr);
    const Real wanted(code_.let("wanted", (top_p * mass(is_wanted, 0, kernel_.cols(), kept).real()).expr));
    return threshold(is_wanted, [&](const Expr& is_tried, const Expr& least) {
      return is_at_most(wanted, mass(is_tried, 0, kernel_.cols(), code_.let("least", max(least, kept))).real());
    });
  }

  /// The last token before which the masses add up to no more than `drawn`.
  Expr pick(const Expr& row_draws, const Expr& kept, const Real& drawn) const {
    for (const int word : {0, 1, 2}) code_.set(found_.at(word), 0);
    code_.loop("bit", std::countr_zero<unsigned>(token_end), [&](const Expr& bit) {
      const Expr first = code_.let("first", found_[0] & (token_end - 1));
      const Expr count = code_.let("count", min(Expr(token_end / 2) >> bit, kernel_.cols()));
      const Expr is_tried = code_.let("is_tried", row_draws & less(first + count, kernel_.cols()));
      const WideSum part = mass(is_tried, first, count, kept);
      const WideSum before = WideSum{part.high + found_[1], code_.let("low", part.low + found_[2])};
      code_.when(is_tried & is_at_most(before.real(), drawn), [&] {
        code_.set(found_.at(0), first + count);
        code_.set(found_.at(1), before.carried().high);
        code_.set(found_.at(2), before.carried().low);
      });
    });
    return found_[0];
  }

  Expr draw_unless_greedy(const Expr& greedy) {
    const Real temperature = real_of_row(RowSlot::temperatures, RowSetting::temperature);
    const Real uniform(code_.let(
        "uniform",
        uniform_draw(kernel_.integer_at(RowSlot::seeds, row_), kernel_.integer_at(RowSlot::positions, row_)).expr));
    top_ = Real(code_.let("top", logit_of(Word(top_rank_)).expr));
    inverse_temperature_ = Real(code_.let("inverse", reciprocal_of_moderate(temperature).expr));
    const Expr row_draws = code_.let("draws", draws(temperature, top_).expr);
    // Below this, masses round to 0.
    Expr kept = code_.let("kept", rank_of(sampled_logit(fma(temperature, -21.0F, top_))).expr);
    if (kernel_.problem.variant.top_k) kept = code_.let("kept", max(kept, top_k_threshold(row_draws)));
    if (kernel_.problem.variant.top_p) kept = code_.let("kept", max(kept, top_p_threshold(row_draws, kept)));
    const Real drawn(code_.let("drawn", (uniform * mass(row_draws, 0, kernel_.cols(), kept).real()).expr));
    return select(row_draws, pick(row_draws, kept, drawn), greedy);
  }

  const RowKernel& kernel_;
  ir::ThreadCode& code_;
  Expr row_;
  Groups x_;
  ir::Words own_;    ///< What a thread gathers in a scan.
  ir::Words found_;  ///< The state of a search.
  Expr top_rank_;
  Real top_, inverse_temperature_;
};

}  // namespace

ir::Schedule build_sample(const RowProblem& problem, const RowConfig& config, const Target& target) {
  const RowInterface interface(problem, config);
  ir::KernelBuilder builder("sample");
  const Expr row = builder.tile_axis("row", interface.extents[RowAxis::rows], 1);
  builder.tile_axis("whole_row", 1, 1);
  return {interface.declared,
          {finish_row_kernel(builder, problem, interface, config, target,
                             [&](const RowKernel& kernel) { Sampler(kernel, row).write(); })}};
}

}  // namespace samebit
