#include <algorithm>
#include <numeric>

#include "schedules/attention_parts.hpp"
#include "schedules/row_groups.hpp"

namespace samebit {

using ir::Expr;
using ir::ThreadCode;
using symbolic::Real;

SegmentSums::SegmentSums(ThreadCode& code, const AttentionDesign& design, const AttentionInterface& in,
                         const TilePlace& place, const ir::FragmentTile& sums, symbolic::Sharpness sharpness)
    : design_(design),
      in_(in),
      place_(place),
      held_(make_layout(ir::LayoutKind::accumulator, design.own_sums, 0).value_or(ir::Layout{}), design.config.rows),
      width_(design.config.parked ? 4 : 1),
      sums_(code.registers_of(sums)),
      sharpness_(std::move(sharpness)) {
  const int words = held_.rows() * held_.cols();
  code.repeat("word", words * design.own_sums.rows / design.config.rows,
              [&](const Expr& index) { code.set(sums_.at(index), ir::real(0)); });
  if (design.config.split) return;
  if (design.config.parked) parked_ = code.kernel().region(design.parked_total);
  total_ = code.registers("total", ir::Type::f32, design.config.parked ? width_ : words);
  total_peak_ = held_.per_row(code, "total_peak");
  total_sum_ = held_.per_row(code, "total_sum");
  held_.each_row(code, [&](const Expr& row) {
    code.set(total_peak_.at(row), ir::real(symbolic::no_peak));
    code.set(total_sum_.at(row), ir::real(0));
  });
  restart(code);
}

void SegmentSums::each_total(ThreadCode& code, const Expr& row,
                             const std::function<void(const Expr&, const Expr&)>& body) const {
  const int vectors = held_.cols() / width_;
  code.repeat("vector", vectors, [&](const Expr& vector) { body(row * vectors + vector, vector * width_); });
}

// What the accumulator holds becomes the total.
void SegmentSums::restart(ThreadCode& code) const {
  held_.each_row(code, [&](const Expr& row) {
    each_total(code, row, [&](const Expr& vector, const Expr& col) {
      std::vector<Expr> values;
      values.reserve(width_);
      for (int offset = 0; offset < width_; ++offset) values.push_back(sums_[held_.index_of(row, col + offset)]);
      if (!design_.config.parked) return code.set(total_.at(vector), values[0]);
      code.store(code.shared(parked_, vector, ThreadCode::thread() * width_), DType::f32, values);
    });
  });
  if (design_.config.parked) code.barrier(ir::Scope::warp);
  held_.each(code, [&](const Expr& /*row*/, const Expr& index) { code.set(sums_.at(index), ir::real(0)); });
}

void SegmentSums::decay(ThreadCode& code, const OfRow& factor) const {
  held_.each_row(code, [&](const Expr& row) {
    const Real by(code.let("by", factor(code, row)));
    held_.each_col(code, [&](const Expr& col) {
      const Expr index = code.let("index", held_.index_of(row, col));
      code.set(sums_.at(index), (Real(sums_[index]) * by).expr);
    });
  });
}

// The accumulator becomes the total of all segments so far.
void SegmentSums::join_total(ThreadCode& code, const Closed& closed) const {
  held_.each_row(code, [&](const Expr& row) {
    const symbolic::Joint formula = joint_of(Real(total_peak_[row]), Real(closed.peak(code, row)), sharpness_);
    const auto named = [&](const char* name, const Real& value) { return Real(code.let(name, value.expr)); };
    const symbolic::Joint joint{named("peak", formula.peak), named("of_total", formula.of_total),
                                named("of_segment", formula.of_segment)};
    code.set(total_peak_.at(row), joint.peak.expr);
    code.set(total_sum_.at(row), joined(Real(total_sum_[row]), Real(closed.sum(code, row)), joint).expr);
    each_total(code, row, [&](const Expr& vector, const Expr& col) {
      if (design_.config.parked)
        code.load(total_.at(0), code.shared(parked_, vector, ThreadCode::thread() * width_), 4 * width_);
      for (int offset = 0; offset < width_; ++offset) {
        const Expr index = code.let("index", held_.index_of(row, col + offset));
        const Real total(total_[design_.config.parked ? offset : vector]);
        code.set(sums_.at(index), joined(total, Real(sums_[index]), joint).expr);
      }
    });
  });
}

void SegmentSums::fold(ThreadCode& code, const Closed& closed) const {
  join_total(code, closed);
  if (design_.config.parked) code.barrier(ir::Scope::warp);
  restart(code);
}

void SegmentSums::store_row(ThreadCode& code, int tensor, std::vector<Expr> leading, const Expr& row,
                            const Value& value) const {
  const ir::GlobalTensor& declared = in_.declared.tensors[tensor];
  const int width = std::gcd(held_.run(), declared.vector_width());
  for (Expr& coordinate : leading) coordinate = code.let("coordinate", coordinate);
  leading.emplace_back();
  const auto store = [&](const Expr& col) {
    std::vector<Expr> values;
    values.reserve(width);
    for (int offset = 0; offset < width; ++offset)
      values.push_back(value(Real(sums_[held_.index_of(row, col + offset)])));
    leading.back() = held_.col_of(col);
    code.store(code.global(tensor, leading), declared.dtype, values);
  };
  held_.each_col(code, store, width);
}

bool SegmentSums::can_store_vectors() const {
  return !design_.config.is_sliced() && design_.problem.out.vector_bytes == 16 && held_.cols() % 8 == 0;
}

// Four lanes each hold a pair of every eight channels. Transposed, each has eight whole, and stores them at once.
void SegmentSums::store_vectors(ThreadCode& code, std::vector<Expr> at, const Expr& is_wanted, const Expr& row,
                                const Value& value) const {
  const Expr lane = builtin(ir::Fn::lane) % 4;
  at.emplace_back();
  const auto store = [&](const Expr& col) {
    const auto element = [&](int offset) { return value(Real(sums_[held_.index_of(row, col + offset)])); };
    std::vector<Expr> words(4);
    for (int word = 0; word < 4; ++word)
      words[word] = code.let("pair", pack(design_.problem.dtype(), element(2 * word), element(2 * word + 1)));
    for (const int gap : {1, 2}) {
      for (const int low : {0, 3 - gap}) {
        const Expr got = code.let("got", shuffle_xor(select(lane & gap, words[low], words[low + gap]), gap));
        words[low] = code.let("pair", select(lane & gap, got, words[low]));
        words[low + gap] = code.let("pair", select(lane & gap, words[low + gap], got));
      }
    }
    at.back() = held_.col_of(col) + lane * 6;
    code.when(is_wanted, [&] { code.add(ir::Store{code.global(in_.out, at), words, 16}); });
  };
  held_.each_col(code, store, 8);
}

void SegmentSums::finish(ThreadCode& code, const Closed& closed) const {
  const SequencePlace& sequence = place_.sequence();
  const Expr is_first_col = equal(held_.col_of(0), 0);
  if (!design_.config.split) join_total(code, closed);
  held_.each_row(code, [&](const Expr& row) {
    const Expr own = code.let("own_row", held_.row_of(row)), is_wanted = code.let("is_wanted", place_.has(own));
    const Expr query = place_.query_of(own), head = place_.head_of(own);
    if (design_.config.split) {
      return code.when(is_wanted, [&] {
        std::vector<Expr> at{sequence.partial_of(query), head, place_.segment()};
        store_row(code, in_.partials, at, row, [](const Real& sum) { return sum.expr; });
        at.emplace_back(design_.problem.shape.head_size);
        const std::vector<Expr> tail{closed.peak(code, row), closed.sum(code, row)};
        code.when(is_first_col, [&] { code.store(code.global(in_.partials, at), DType::f32, tail); });
      });
    }
    const Real factor(code.let("factor", attention_factor(Real(total_sum_[row])).expr));
    const Value result = [&](const Real& sum) { return stored_form(design_.problem.dtype(), sum * factor); };
    const std::vector<Expr> at = sequence.coordinates_of(query, head);
    if (can_store_vectors()) {
      store_vectors(code, at, is_wanted, row, result);
    } else {
      code.when(is_wanted, [&] { store_row(code, in_.out, at, row, result); });
    }
    store_log_sum_exp(code, in_, at, total_peak_[row], total_sum_[row], is_wanted & is_first_col);
  });
}

void store_log_sum_exp(ThreadCode& code, const AttentionInterface& in, const std::vector<Expr>& coordinates,
                       const Expr& peak, const Expr& sum, const Expr& is_writer) {
  if (in.declared.tensors[in.lse].extents.empty()) return;
  const Expr value = stored_form(DType::f32, log_sum_exp(Real(peak), Real(sum), Real(in.scale)));
  code.when(is_writer, [&] { code.store(code.global(in.lse, coordinates), DType::f32, {value}); });
}

}  // namespace samebit
