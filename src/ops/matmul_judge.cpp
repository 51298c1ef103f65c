#include "ops/matmul_judge.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/error.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

using Indices = std::vector<std::int64_t>;

template <class Value>
HostMatrix gather(DType dtype, std::int64_t rows, std::int64_t cols, const Value& value) {
  HostMatrix matrix(dtype, rows, cols);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t col = 0; col < cols; ++col) matrix.set(row, col, value(row, col));
  }
  return matrix;
}

/// An output depends on its own row and column alone, so the sampled ones make a small matmul of their own.
HostMatrix reference_of(const MatmulScratch& scratch, std::int64_t batch, const Indices& rows, const Indices& cols) {
  const IeeeEnvironment environment;
  MatmulCall call = scratch.call();
  call.batch = 1;
  call.m = std::ssize(rows);
  call.n = std::ssize(cols);
  const auto& bias = scratch.bias();
  const auto& c = scratch.c();
  HostMatrix a_rows =
      gather(call.a.dtype, call.m, call.k, [&](auto row, auto k) { return scratch.a().value(batch, rows[row], k); });
  HostMatrix b_cols = gather(call.b.dtype, call.packed ? 0 : call.n, call.k,
                             [&](auto col, auto k) { return scratch.b().value(batch, k, cols[col]); });
  std::vector<std::uint32_t> panels = call.packed ? scratch.packed()->gather(cols) : std::vector<std::uint32_t>();
  HostMatrix norm_weight = gather(call.norm ? call.norm->weight.dtype : DType::f32, call.norm ? 1 : 0, call.k,
                                  [&](auto, auto k) { return scratch.norm_weight()->value(0, 0, k); });
  HostMatrix bias_part =
      gather(DType::f32, 1, call.n, [&](auto, auto col) { return bias ? bias->value(0, 0, cols[col]) : 0; });
  HostMatrix c_part = gather(DType::f32, call.m, call.n,
                             [&](auto row, auto col) { return c ? c->value(batch, rows[row], cols[col]) : 0; });
  HostMatrix expected(call.out.dtype, call.m, call.n);
  call.a = a_rows.view();
  call.b = call.packed ? MatrixView{panels.data(), call.b.dtype} : transposed(b_cols.view());
  if (call.norm)
    call.norm->weight = {.data = norm_weight.view().data, .dtype = call.norm->weight.dtype, .col_stride = 1};
  call.out = expected.view();
  if (bias) call.bias = MatrixView{.data = bias_part.view().data, .col_stride = 1};
  if (c) call.c = c_part.view();
  reference_matmul(call);
  return expected;
}

std::string place_of(std::int64_t batch, std::int64_t row, std::int64_t col) {
  return fmt::format("out[{}, {}, {}]", batch, row, col);
}

}  // namespace

MatmulJudge::MatmulJudge(MatmulScratch& scratch, std::int64_t reference_products)
    : OutputJudge(scratch.backend(), scratch.out(), scratch.call().batch * scratch.call().m * scratch.call().n),
      scratch_(scratch) {
  const MatmulCall& call = scratch.call();
  // The epilogue and the gathering cost as much as a few products.
  std::int64_t outputs = reference_products / (call.k + 16);
  batches_ = spread(call.batch, outputs / (call.m * call.n));
  outputs /= std::ssize(batches_);
  rows_ = spread(call.m, std::max(static_cast<std::int64_t>(std::sqrt(outputs)), outputs / call.n));
  cols_ = spread(call.n, outputs / std::ssize(rows_));
  std::ranges::copy(scratch.sensitive_columns(), std::back_inserter(cols_));
  std::ranges::sort(cols_);
  cols_.erase(std::unique(cols_.begin(), cols_.end()), cols_.end());
}

std::int64_t MatmulJudge::reference_outputs() const {
  return std::ssize(batches_) * std::ssize(rows_) * std::ssize(cols_);
}

std::uint32_t MatmulJudge::baseline_bits(std::int64_t batch, std::int64_t row, std::int64_t col) const {
  return element_bits(baseline().data(), scratch_.call().out.dtype, scratch_.out().index_of(batch, row, col));
}

std::optional<Fault> MatmulJudge::fault(const std::string& schedule, const MatmulKernel& kernel) {
  scratch_.run(kernel);
  if (!scratch_.workspace_guards_hold(scratch_.kernels().workspace_bytes(scratch_.problem(), schedule))) {
    return Fault{schedule, "it wrote memory outside its workspace"};
  }
  return output_fault(schedule);
}

std::optional<std::string> MatmulJudge::sampled_fault() {
  for (const std::int64_t batch : batches_) {
    const HostMatrix expected = reference_of(scratch_, batch, rows_, cols_);
    for (std::int64_t row = 0; row < std::ssize(rows_); ++row) {
      for (std::int64_t col = 0; col < std::ssize(cols_); ++col) {
        const std::uint32_t bits = baseline_bits(batch, rows_[row], cols_[col]);
        if (bits == expected.bits(row, col)) continue;
        return Expected{place_of(batch, rows_[row], cols_[col]), expected.bits(row, col)}.against(bits);
      }
    }
  }
  return std::nullopt;
}

std::optional<OutputJudge::Expected> MatmulJudge::expected_at(std::int64_t index) {
  const MatmulCall& call = scratch_.call();
  const std::int64_t offset = std::max<std::int64_t>(index - scratch_.out().index_of(0, 0, 0), 0);
  const std::int64_t batch = offset / call.out.batch_stride % call.batch;
  const std::int64_t row = offset / call.out.row_stride % call.m;
  const std::int64_t col = offset / call.out.col_stride % call.n;
  if (scratch_.out().index_of(batch, row, col) != index) return std::nullopt;
  return Expected{place_of(batch, row, col), reference_of(scratch_, batch, {row}, {col}).bits(0, 0)};
}

}  // namespace samebit
