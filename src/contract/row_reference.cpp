#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "contract/pointwise_formulas.hpp"
#include "contract/row_ops.hpp"

namespace samebit {
namespace {

using scalar::Real;
using scalar::Word;
using Row = std::vector<Real>;

Real tree_sum(std::span<const Real> strands) {
  const std::size_t half = strands.size() / 2;
  return half == 0 ? strands[0] : tree_sum(strands.first(half)) + tree_sum(strands.last(half));
}

/// `step` continues a strand with one element.
Real row_sum(const Row& row, const std::function<Real(Real sum, Real x)>& step) {
  std::array<Real, row_strands> of_row{};
  for (std::size_t first = 0; first < row.size(); first += row_chunk) {
    std::array<Real, chunk_strands> of_chunk{};
    for (std::size_t i = first; i < std::min(row.size(), first + row_chunk); ++i) {
      of_chunk[i % chunk_strands] = step(of_chunk[i % chunk_strands], row[i]);
    }
    Real& strand = of_row[first / row_chunk % row_strands];
    strand = strand + tree_sum(of_chunk);
  }
  return tree_sum(of_row);
}

Real plain_sum(const Row& row) {
  return row_sum(row, [](Real sum, Real x) { return sum + x; });
}

Real largest(const Row& row) {
  Real top = scalar::minus_infinity();
  for (const Real x : row) top = x.value > top.value ? x : top;
  return top;
}

Real sum_of_terms(const Row& row, Real top) {
  return row_sum(row, [&](Real sum, Real x) { return sum + softmax_term(x, top); });
}

/// One row of a call.
class Reference {
 public:
  Reference(const RowCall& call, std::int64_t row)
      : call_(call), row_(row), cols_(static_cast<int>(call.extents[RowAxis::cols])) {}

  void run() const {
    if (call_.op == RowOp::rope) return rope();
    if (call_.op == RowOp::rope_tables) return rope_tables();
    Row x(cols_);
    for (int col = 0; col < cols_; ++col) x[col] = read(RowSlot::x, row_, col);
    const DType x_type = call_[RowSlot::x].dtype;
    switch (call_.op) {
      case RowOp::rms_norm:
        return rms_norm(x, x_type);
      case RowOp::layer_norm:
        return layer_norm(x);
      case RowOp::sum:
        return write(RowSlot::out, plain_sum(x), row_);
      case RowOp::mean:
        return write(RowSlot::out, mean_of(plain_sum(x), cols_), row_);
      case RowOp::silu_mul:
        return write_row([&](int col) { return silu_mul_element(x_type, x[col], read(RowSlot::up, row_, col)); });
      case RowOp::gelu:
        return write_row(
            [&](int col) { return is_set(RowSetting::tanh) ? gelu_tanh_element(x[col]) : gelu_erf_element(x[col]); });
      case RowOp::pointwise:
        return pointwise(x);
      case RowOp::sample:
        return store_integer(call_[RowSlot::out], call_[RowSlot::out].offset(row_), sample(x));
      default:
        return softmax(x);
    }
  }

 private:
  [[nodiscard]] bool is_set(RowSetting flag) const { return call_.settings[flag] != 0; }

  [[nodiscard]] Real read(RowSlot slot, std::int64_t i, std::int64_t j = 0, std::int64_t k = 0) const {
    return load_element(call_[slot].data, call_[slot].dtype, call_[slot].offset(i, j, k));
  }
  [[nodiscard]] Real read_or(RowSlot slot, std::int64_t i, Real absent) const {
    return call_.has(slot) ? read(slot, i) : absent;
  }
  [[nodiscard]] std::int64_t integer_or(RowSlot slot, std::int64_t absent = 0) const {
    return call_.has(slot) ? load_integer(call_[slot], call_[slot].offset(row_)) : absent;
  }

  void write(RowSlot slot, Real value, std::int64_t i, std::int64_t j = 0, std::int64_t k = 0) const {
    store_element(call_[slot].data, call_[slot].dtype, call_[slot].offset(i, j, k), finished(value).value);
  }
  void write_row(const std::function<Real(int)>& element) const {
    for (int col = 0; col < cols_; ++col) write(RowSlot::out, element(col), row_, col);
  }

  void rms_norm(Row& x, DType x_type) const {
    for (int col = 0; call_.has(RowSlot::residual) && col < cols_; ++col) {
      x[col] = residual_sum(x_type, x[col], read(RowSlot::residual, row_, col));
      if (call_.has(RowSlot::residual_out)) write(RowSlot::residual_out, x[col], row_, col);
    }
    const Real squares = row_sum(x, [](Real sum, Real value) { return fma(value, value, sum); });
    const Real factor = norm_factor(squares, cols_, call_.real(RowSetting::eps));
    write_row([&](int col) { return rms_norm_element(x_type, x[col], factor, read_or(RowSlot::weight, col, 1)); });
  }

  void layer_norm(const Row& x) const {
    const Real mean = mean_of(plain_sum(x), cols_);
    const Real squares = row_sum(x, [&](Real sum, Real value) { return fma(value - mean, value - mean, sum); });
    const Real factor = norm_factor(squares, cols_, call_.real(RowSetting::eps));
    write_row([&](int col) {
      return layer_norm_element(x[col], mean, factor, read_or(RowSlot::weight, col, 1), read_or(RowSlot::bias, col, 0));
    });
  }

  void softmax(const Row& x) const {
    const Real top = largest(x);
    const Real sum = sum_of_terms(x, top);
    const Real factor = softmax_factor(sum), shift = log_softmax_shift(sum);
    if (call_.op == RowOp::softmax) return write_row([&](int col) { return softmax_element(x[col], top, factor); });
    if (call_.op != RowOp::log_prob) return write_row([&](int col) { return log_softmax_element(x[col], top, shift); });
    const std::int64_t token = integer_or(RowSlot::tokens);
    write(RowSlot::out,
          token >= 0 && token < cols_ ? log_softmax_element(x[token], top, shift) : scalar::not_a_number(), row_);
  }

  void pointwise(const Row& x) const {
    const auto formula = scalar::pointwise_formulas.at(static_cast<std::size_t>(call_.function()));
    write_row([&](int col) {
      return call_.has(RowSlot::factor) ? formula(x[col]) * read(RowSlot::factor, row_, col) : formula(x[col]);
    });
  }

  void rope() const {
    const std::int64_t pairs = call_.extents[RowAxis::pairs];
    const std::int64_t position =
        std::clamp<std::int64_t>(integer_or(RowSlot::positions, row_), 0, call_.extents[RowAxis::table_rows] - 1);
    for (std::int64_t head = 0; head < call_.extents[RowAxis::heads]; ++head) {
      for (std::int64_t pair = 0; pair < pairs; ++pair) {
        const std::int64_t i = is_set(RowSetting::interleaved) ? 2 * pair : pair;
        const std::int64_t j = i + (is_set(RowSetting::interleaved) ? 1 : pairs);
        const Real first = read(RowSlot::x, row_, head, i), second = read(RowSlot::x, row_, head, j);
        const Real cosine = read(RowSlot::cos, position, pair), sine = read(RowSlot::sin, position, pair);
        write(RowSlot::out, rope_first(first, second, cosine, sine), row_, head, i);
        write(RowSlot::out, rope_second(first, second, cosine, sine), row_, head, j);
      }
      for (std::int64_t col = 2 * pairs; col < cols_; ++col) {
        write(RowSlot::out, read(RowSlot::x, row_, head, col), row_, head, col);
      }
    }
  }

  void rope_tables() const {
    const auto pairs = static_cast<int>(call_.extents[RowAxis::pairs]);
    for (int pair = 0; pair < pairs; ++pair) {
      const Real usual = scalar::rope_frequency(call_.real(RowSetting::base), pair, pairs);
      const Real angle = rope_angle(static_cast<int>(row_), read_or(RowSlot::frequencies, pair, usual));
      write(RowSlot::cos, cos(angle), row_, pair);
      write(RowSlot::sin, sin(angle), row_, pair);
    }
  }

  [[nodiscard]] scalar::WordPair words_of(RowSlot slot) const {
    const std::int64_t value = integer_or(slot);
    return {static_cast<std::int32_t>(value), static_cast<std::int32_t>(value >> 32)};
  }

  [[nodiscard]] int sample(Row& logits) const {
    for (Real& logit : logits) logit = sampled_logit(logit);
    std::vector<int> order(cols_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int a, int b) { return logits[a].value > logits[b].value; });
    const Real top = logits[order[0]];
    const Real temperature = read_or(RowSlot::temperatures, row_, call_.real(RowSetting::temperature));
    if (!draws(temperature, top)) return order[0];

    std::vector<std::int64_t> masses(cols_);
    const Real inverse = reciprocal_of_moderate(temperature);
    for (int col = 0; col < cols_; ++col) masses[col] = mass_of(logits[col], top, inverse).value;
    const auto total = [&] { return static_cast<float>(std::reduce(masses.begin(), masses.end())); };
    const auto keep_down_to = [&](int last) {
      for (int col = 0; col < cols_; ++col) masses[col] *= logits[col].value >= logits[last].value ? 1 : 0;
    };
    const std::int64_t top_k = integer_or(RowSlot::top_ks, static_cast<int>(call_.settings[RowSetting::top_k]));
    if (top_k > 0 && top_k < cols_) keep_down_to(order[top_k - 1]);
    if (const Real top_p = read_or(RowSlot::top_ps, row_, call_.real(RowSetting::top_p)); filters(top_p)) {
      const Real wanted = top_p * total();
      std::int64_t sum = 0;
      keep_down_to(*std::ranges::find_if(
          order, [&](int col) { return static_cast<float>(sum += masses[col]) >= wanted.value; }));
    }
    const Real drawn = uniform_draw(words_of(RowSlot::seeds), words_of(RowSlot::positions)) * total();
    int token = 0;
    for (std::int64_t sum = masses[0]; static_cast<float>(sum) <= drawn.value;) sum += masses[++token];
    return token;
  }

  const RowCall& call_;
  std::int64_t row_;
  int cols_;
};

}  // namespace

void reference_row_op(const RowCall& call, std::int64_t first_row, std::int64_t rows) {
  const IeeeEnvironment environment;
  for (std::int64_t row = first_row; !is_empty(call) && row < first_row + rows; ++row) Reference(call, row).run();
}

void reference_row_op(const RowCall& call) {
  reference_row_op(call, 0, call.extents[info_of(call.op).tensors.back().axes[0]]);
}

}  // namespace samebit
