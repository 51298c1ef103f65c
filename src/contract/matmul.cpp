#include "contract/matmul.hpp"

#include <vector>

#include "contract/int_dot_sum.hpp"
#include "contract/row_ops.hpp"

namespace samebit {
namespace {

OperandLayout layout_of(const MatrixView& view, std::int64_t batch, std::int64_t rows, std::int64_t cols) {
  const int size = size_of(view.dtype);
  const bool along_row = cols > 1 && view.col_stride == 1;
  if (!along_row && (rows <= 1 || view.row_stride != 1)) return {view.dtype, Contiguous::neither, size};

  const Contiguous contiguous = along_row ? Contiguous::along_row : Contiguous::along_column;
  const std::int64_t run = along_row ? cols : rows;
  const std::int64_t runs = along_row ? rows : cols;
  const std::int64_t run_stride = runs <= 1 ? run : (along_row ? view.row_stride : view.col_stride);
  const std::int64_t batch_stride = batch <= 1 ? 0 : view.batch_stride;
  if (run_stride <= 0 || batch_stride < 0) return {view.dtype, contiguous, size};

  const std::uint64_t multiples =
      reinterpret_cast<std::uintptr_t>(view.data) | static_cast<std::uint64_t>(run | run_stride | batch_stride) * size;
  return {view.dtype, contiguous, 1 << std::countr_zero(multiples | 16U)};
}

std::vector<float> rounded_line(const MatmulCall& call, const MatrixView& view, std::int64_t first, std::int64_t step) {
  std::vector<float> line(call.k);
  for (std::int64_t i = 0; i < call.k; ++i) {
    line[i] = round_to(call.arithmetic.operands, load_element(view.data, view.dtype, first + i * step));
  }
  return line;
}

std::vector<float> row_of_a(const MatmulCall& call, std::int64_t batch, std::int64_t row) {
  const std::int64_t first = call.a.offset(batch, row, 0);
  if (!call.norm || call.k == 0) return rounded_line(call, call.a, first, call.a.col_stride);
  const DType dtype = call.a.dtype;
  std::vector<std::byte> normalised(call.k * size_of(dtype));
  RowCall norm(RowOp::rms_norm);
  norm.extents[RowAxis::cols] = call.k;
  norm.tensors[RowSlot::x] = {
      static_cast<std::byte*>(call.a.data) + first * size_of(dtype), dtype, {0, call.a.col_stride}};
  norm.tensors[RowSlot::weight] = {call.norm->weight.data, call.norm->weight.dtype, {call.norm->weight.col_stride}};
  norm.tensors[RowSlot::out] = {normalised.data(), dtype, {0, 1}};
  norm.settings[RowSetting::eps] = call.norm->eps;
  reference_row_op(norm);
  return rounded_line(call, {normalised.data(), dtype}, 0, 1);
}

std::vector<float> column_of_b(const MatmulCall& call, std::int64_t batch, std::int64_t col) {
  if (!call.packed) return rounded_line(call, call.b, call.b.offset(batch, 0, col), call.b.row_stride);
  const WeightRow weights(*call.packed, call.b.data, call.k, col);
  const Reals reals{flushes(call.arithmetic.contract)};
  std::vector<float> line(call.k);
  for (std::int64_t i = 0; i < call.k; ++i) {
    line[i] = round_to(call.arithmetic.operands, round_to(format_of(call.a.dtype), weights.weight(reals, i)));
  }
  return line;
}

/// Some rows of one matrix of `a`, as the contract takes them.
class Rows {
 public:
  Rows(const MatmulCall& call, std::int64_t batch, std::int64_t first, std::int64_t count)
      : call_(call), batch_(batch) {
    for (std::int64_t row = first; row < first + count; ++row) {
      if (call.arithmetic.int_dot) {
        quantized_.emplace_back(row_of_a(call, batch, row));
      } else {
        real_.push_back(row_of_a(call, batch, row));
      }
    }
  }

  /// Each row's sum over K with one column of `b`.
  [[nodiscard]] std::vector<float> sums(std::int64_t col) const {
    std::vector<float> sums;
    if (call_.arithmetic.int_dot) {
      const WeightRow weights(call_.packed.value(), call_.b.data, call_.k, col);
      for (const QuantizedRow& row : quantized_) sums.push_back(integer_dot(row, weights));
    } else {
      const std::vector<float> column = column_of_b(call_, batch_, col);
      for (const std::vector<float>& row : real_)
        sums.push_back(dot(call_.arithmetic, row.data(), column.data(), call_.k));
    }
    return sums;
  }

 private:
  const MatmulCall& call_;
  std::int64_t batch_;
  std::vector<std::vector<float>> real_;
  std::vector<QuantizedRow> quantized_;
};

}  // namespace

MatmulProblem problem_of(const MatmulCall& call) {
  MatmulProblem problem{.batch = call.batch,
                        .m = call.m,
                        .n = call.n,
                        .k = call.k,
                        .a = layout_of(call.a, call.batch, call.m, call.k),
                        .b = call.packed ? OperandLayout{call.a.dtype, Contiguous::along_column}
                                         : layout_of(call.b, call.batch, call.k, call.n),
                        .out = layout_of(call.out, call.batch, call.m, call.n),
                        .bias = call.bias ? std::optional(call.bias->dtype) : std::nullopt,
                        .c = call.c ? std::optional(call.c->dtype) : std::nullopt,
                        .arithmetic = call.arithmetic,
                        .packed = call.packed,
                        .norm = call.norm ? std::optional(layout_of(call.norm->weight, 1, 1, call.k)) : std::nullopt};
  problem.b.is_constant = call.constant_b;
  return problem;
}

float matmul_epilogue(const MatmulCall& call, float sum, std::int64_t batch, std::int64_t row, std::int64_t col) {
  const auto element = [&](const MatrixView& view) {
    return load_element(view.data, view.dtype, view.offset(batch, row, col));
  };
  const Reals reals{flushes(call.arithmetic.contract)};
  float value = reals.multiply(sum, call.alpha);
  if (call.bias) value = reals.add(value, element(*call.bias));
  if (call.c) value = reals.fma(call.beta, element(*call.c), value);
  // Turns -0 into +0, so that zero padding along K cannot show.
  return reals.add(value, 0);
}

std::uint32_t reference_element(const MatmulCall& call, std::int64_t batch, std::int64_t row, std::int64_t col) {
  const IeeeEnvironment environment;
  const float sum = Rows(call, batch, row, 1).sums(col).front();
  return encode(call.out.dtype, matmul_epilogue(call, sum, batch, row, col));
}

void reference_matmul(const MatmulCall& call) {
  const IeeeEnvironment environment;
  for (std::int64_t batch = 0; batch < call.batch; ++batch) {
    const Rows rows(call, batch, 0, call.m);
    for (std::int64_t col = 0; col < call.n; ++col) {
      const std::vector<float> sums = rows.sums(col);
      for (std::int64_t row = 0; row < call.m; ++row) {
        store_element(call.out.data, call.out.dtype, call.out.offset(batch, row, col),
                      matmul_epilogue(call, sums[row], batch, row, col));
      }
    }
  }
}

}  // namespace samebit
