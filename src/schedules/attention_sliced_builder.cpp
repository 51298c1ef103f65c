#include <memory>

#include "schedules/attention_parts.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// Each step is three phases between barriers: the keys' product, the weights, and the values' product.
class SlicedKernel {
 public:
  SlicedKernel(const AttentionDesign& design, const AttentionInterface& in)
      : design_(design), config_(design.config), in_(in), kernel_(name_of(config_)), place_(kernel_, design, in) {
    const std::string all = kernel_.role("all", config_.warps());
    kernel_.kernel().blocks_per_multiprocessor = 0;
    const bool by_thread = config_.family == AttentionFamily::fma;
    queries_ = kernel_.region(design.queries, by_thread);
    keys_ = kernel_.region(design.keys, by_thread);
    values_ = kernel_.region(design.values);
    passed_scores_ = kernel_.region(design.passed_scores);
    passed_weights_ = kernel_.region(design.passed_weights, by_thread);
    notes_ = kernel_.region(design.row_notes);
    key_ring_ = kernel_.ring("keys", {queries_, keys_}, all, all);
    value_ring_ = kernel_.ring("values", {values_}, all, all);
    scores_ = kernel_.fragment("scores", DType::f32, LayoutKind::accumulator, design.scores);
    product_sums_ = sums_ = kernel_.fragment("sums", DType::f32, LayoutKind::accumulator, design.own_sums);
    if (!design.instruction->is_opaque()) return;
    passed_sums_ = kernel_.region(design.passed_sums);
    product_sums_ = kernel_.fragment("product_sums", DType::f32, LayoutKind::accumulator, design.sums);
  }

  KernelSchedule build() {
    kernel_.when(config_.split ? place_.has(0) & less(0, place_.steps()) : place_.has(0), [&] { tile(); });
    return kernel_.finish();
  }

 private:
  /// The columns of `notes_`.
  enum Note : std::uint8_t { decay, peak, sum };

  void threads(const std::function<void(ThreadCode&)>& body) { kernel_.per_thread(in_.declared, body); }

  void tile() {
    threads([&](ThreadCode& code) {
      // Four neighbouring lanes take the four strands of a row.
      const Layout strands{{{2, Axis::col, 1}, {attention_block / 8, Axis::col, 8}},
                           {{attention_strands, Axis::col, 2}, {8, Axis::row, 1}},
                           {{config_.warps(), Axis::row, 8}}};
      const symbolic::Sharpness sharpness = sharpness_in(code, in_);
      own_scores_ = code.registers("own_scores", Type::f32, strands.size());
      weights_ = std::make_unique<SegmentWeights>(code, design_, place_, HeldRows(strands, 1), own_scores_, sharpness);
      totals_ = std::make_unique<SegmentSums>(code, design_, in_, place_, sums_, sharpness);
    });
    kernel_.loop("step", place_.steps(), [&](const Expr& step) {
      if (!config_.split) {
        threads([&](ThreadCode& code) {
          code.when(place_.turns_segment(step), [&] { totals_->fold(code, close(code)); });
        });
      }
      multiply_keys(step);
      threads([&](ThreadCode& code) { weigh(code, step); });
      multiply_values(step);
    });
    threads([&](ThreadCode& code) { totals_->finish(code, close(code)); });
  }

  void fill(const SharedTile& to, const GlobalTile& from, const OperandLayout& layout) {
    const Format operands = design_.problem.arithmetic.operands;
    const bool keeps_bytes = !to.transposed && design_.keys.dtype == layout.dtype && operands != Format::tf32;
    const bool is_async = design_.target.has(Feature::async_copy) && config_.stages > 1 && keeps_bytes &&
                          layout.contiguous == Contiguous::along_row && layout.vector_bytes >= 4;
    kernel_.add(Copy{to, from, is_async ? Engine::async_copy : Engine::threads, operands});
  }

  void multiply(const FragmentTile& to, const Tiling& tiling, const SharedTile& a, const SharedTile& b, int depth) {
    const int k = design_.instruction->k;
    const auto operand = [&](const char* side, LayoutKind kind) {
      return kernel_.fragment(to.fragment + side, design_.keys.dtype, kind, tiling, k);
    };
    const FragmentTile rows = operand("_rows", LayoutKind::operand_a), cols = operand("_cols", LayoutKind::operand_b);
    const auto multiply_part = [&](const Expr& part) {
      kernel_.add(Copy{rows, a.at(0, part * k)});
      kernel_.add(Copy{cols, b.at(0, part * k)});
      kernel_.add(Mma{to, rows, cols, k});
    };
    kernel_.loop("part", depth / k, multiply_part, true);
  }

  void multiply_keys(const Expr& step) {
    const AttentionProblem& problem = design_.problem;
    const bool has_two_pieces = design_.piece < problem.shape.head_size;
    FragmentTile first_piece;
    if (has_two_pieces)
      first_piece = kernel_.fragment("first_piece", DType::f32, LayoutKind::accumulator, design_.scores);
    kernel_.fill(scores_, 0);
    kernel_.loop("slice", problem.shape.head_size / config_.slice, [&](const Expr& slice) {
      kernel_.produce(key_ring_, [&] {
        fill(queries_, place_.query_tile(slice * config_.slice), problem.q);
        fill(keys_, place_.cache_tile("k", step, 0, slice * config_.slice), problem.k);
      });
      kernel_.consume(key_ring_, [&] { multiply(scores_, design_.scores, queries_, keys_, config_.slice); });
      if (!has_two_pieces) return;
      kernel_.when(equal((slice + 1) * config_.slice, design_.piece), [&] {
        kernel_.map(first_piece, {scores_}, [](const Element& element) { return element[0]; });
        kernel_.fill(scores_, 0);
      });
    });
    if (has_two_pieces)
      kernel_.map(scores_, {first_piece, scores_}, [](const Element& element) { return element[0] + element[1]; });
    kernel_.add(Copy{passed_scores_, scores_});
  }

  /// Threads beyond the tile's rows repeat its last one, since all of them must meet.
  [[nodiscard]] Expr strand_row() const { return min(weights_->held().row_of(0), config_.rows - 1); }
  [[nodiscard]] Expr has_strand() const { return less(weights_->held().row_of(0), config_.rows); }

  void note(ThreadCode& code, Note which, const Words& value) const {
    code.when(has_strand() & equal(weights_->held().col_of(0), 0),
              [&] { code.store(code.shared(notes_, strand_row(), which), DType::f32, {value[0]}); });
  }

  [[nodiscard]] SegmentSums::OfRow noted(Note which) const {
    return [this, which](ThreadCode& code, const Expr& row) {
      const Words word = code.registers("note", Type::f32, 1);
      code.load(word.at(0), code.shared(notes_, totals_->held().row_of(row), which), 4);
      return code.let("note", word[0]);
    };
  }

  SegmentSums::Closed close(ThreadCode& code) const {
    weights_->close(code);
    note(code, peak, weights_->closed_peak);
    note(code, sum, weights_->closed_sum);
    code.barrier();
    return {noted(peak), noted(sum)};
  }

  void weigh(ThreadCode& code, const Expr& step) const {
    const HeldRows& held = weights_->held();
    const auto load = [&](const Expr& col) {
      code.load(own_scores_.at(col), code.shared(passed_scores_, strand_row(), held.col_of(col)), 8);
    };
    const DType dtype = design_.passed_weights.dtype;
    const Format format = weight_format(design_.problem.dtype(), design_.problem.arithmetic);
    const int width = passed_weights_.transposed ? 1 : 2;
    const auto store = [&](const Expr& col) {
      std::vector<Expr> weights;
      weights.reserve(width);
      for (int offset = 0; offset < width; ++offset)
        weights.push_back(rounded(dtype == DType::f32 ? format : Format::f32, own_scores_[col + offset]));
      code.store(code.shared(passed_weights_, strand_row(), held.col_of(col)), dtype, weights);
    };
    code.barrier();
    held.each_col(code, load, 2);
    weights_->weigh(code, step);
    code.when(has_strand(), [&] { held.each_col(code, store, width); });
    note(code, decay, weights_->decay);
    code.barrier();
    totals_->decay(code, noted(decay));
  }

  /// Only shared memory says which row an opaque sum's elements belong to.
  void pass_sums(const FragmentTile& to, const FragmentTile& from) {
    if (!design_.instruction->is_opaque()) return;
    kernel_.add(Copy{passed_sums_, from});
    threads([](ThreadCode& code) { code.barrier(); });
    kernel_.add(Copy{to, passed_sums_});
  }

  void multiply_values(const Expr& step) {
    const int rows = design_.value_rows;
    pass_sums(product_sums_, sums_);
    kernel_.loop("slice", attention_block / rows, [&](const Expr& slice) {
      kernel_.produce(value_ring_,
                      [&] { fill(values_, place_.cache_tile("v", step, slice * rows, 0), design_.problem.v); });
      kernel_.consume(value_ring_, [&] {
        multiply(product_sums_, design_.sums, passed_weights_.at(0, slice * rows), {values_.region, true}, rows);
      });
    });
    pass_sums(sums_, product_sums_);
  }

  const AttentionDesign& design_;
  const AttentionConfig& config_;
  const AttentionInterface& in_;
  KernelBuilder kernel_;
  TilePlace place_;
  SharedTile queries_, keys_, values_, passed_scores_, passed_weights_, passed_sums_, notes_;
  Ring key_ring_, value_ring_;
  FragmentTile scores_, sums_, product_sums_;
  Words own_scores_;
  std::unique_ptr<SegmentWeights> weights_;
  std::unique_ptr<SegmentSums> totals_;
};

}  // namespace

ir::KernelSchedule build_sliced_attention(const AttentionDesign& design, const AttentionInterface& in) {
  return SlicedKernel(design, in).build();
}

}  // namespace samebit
