#include "ops/matmul_judge.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>

#include "base/error.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

/// Small enough to be compared while it is still in the host's cache.
constexpr std::size_t chunk_bytes = std::size_t{4} << 20;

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

}  // namespace

double MatmulJudge::host_bytes(const MatmulProblem& problem) {
  const double output = ScratchMatrix::Shape{problem.batch, problem.m, problem.n, problem.out}.allocated_bytes();
  return output + std::min<double>(output, chunk_bytes);
}

MatmulJudge::MatmulJudge(MatmulScratch& scratch, std::int64_t reference_products) : scratch_(scratch) {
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
  return element_bits(baseline_.data(), scratch_.call().out.dtype, scratch_.out().index_of(batch, row, col));
}

std::optional<Fault> MatmulJudge::fault(const std::string& schedule, const MatmulKernel& kernel) {
  scratch_.run(kernel);
  if (!scratch_.workspace_guards_hold(scratch_.kernels().workspace_bytes(scratch_.problem(), schedule))) {
    return Fault{schedule, "it wrote memory outside its workspace"};
  }
  if (!baseline_.empty()) return baseline_fault(schedule);

  const std::span<const std::byte> memory = scratch_.out().memory();
  std::vector<std::byte> output = std::move(baseline_);
  baseline_.clear();
  output.resize(memory.size());
  scratch_.backend().download(output.data(), memory.data(), memory.size());
  baseline_ = std::move(output);
  baseline_schedule_ = schedule;
  std::optional<std::string> fault = coverage_fault();
  for (std::size_t i = 0; i < batches_.size() && !fault; ++i) fault = reference_fault(batches_[i]);
  if (!fault) return std::nullopt;
  forget_baseline();
  return Fault{schedule, *fault};
}

std::optional<std::string> MatmulJudge::coverage_fault() const {
  const MatmulCall& call = scratch_.call();
  const std::int64_t outputs = call.batch * call.m * call.n;
  const std::int64_t written = count_written(baseline_, call.out.dtype);
  if (written == outputs) return std::nullopt;
  return fmt::format("it wrote {} elements, and the output has {}", written, outputs);
}

std::optional<std::string> MatmulJudge::reference_fault(std::int64_t batch) const {
  const HostMatrix expected = reference_of(scratch_, batch, rows_, cols_);
  for (std::int64_t row = 0; row < std::ssize(rows_); ++row) {
    for (std::int64_t col = 0; col < std::ssize(cols_); ++col) {
      const std::uint32_t bits = baseline_bits(batch, rows_[row], cols_[col]);
      if (bits == expected.bits(row, col)) continue;
      return fmt::format("out[{}, {}, {}] is {:#x}, and the reference has {:#x}", batch, rows_[row], cols_[col], bits,
                         expected.bits(row, col));
    }
  }
  return std::nullopt;
}

std::optional<Fault> MatmulJudge::baseline_fault(const std::string& schedule) {
  const DType dtype = scratch_.call().out.dtype;
  chunk_.resize(std::min(chunk_bytes, baseline_.size()));
  for (std::size_t first = 0; first < baseline_.size(); first += chunk_.size()) {
    const std::size_t bytes = std::min(chunk_.size(), baseline_.size() - first);
    scratch_.backend().download(chunk_.data(), &scratch_.out().memory()[first], bytes);
    if (std::memcmp(chunk_.data(), &baseline_[first], bytes) == 0) continue;
    std::int64_t at = 0;
    while (element_bits(chunk_.data(), dtype, at) == element_bits(&baseline_[first], dtype, at)) ++at;
    return blame(schedule, static_cast<std::int64_t>(first) / size_of(dtype) + at,
                 element_bits(chunk_.data(), dtype, at));
  }
  return std::nullopt;
}

Fault MatmulJudge::blame(const std::string& schedule, std::int64_t index, std::uint32_t bits) const {
  const MatmulCall& call = scratch_.call();
  const std::int64_t offset = std::max<std::int64_t>(index - scratch_.out().index_of(0, 0, 0), 0);
  const std::int64_t batch = offset / call.out.batch_stride % call.batch;
  const std::int64_t row = offset / call.out.row_stride % call.m;
  const std::int64_t col = offset / call.out.col_stride % call.n;
  const std::uint32_t baseline = element_bits(baseline_.data(), call.out.dtype, index);
  if (scratch_.out().index_of(batch, row, col) != index) {
    const bool baseline_wrote = baseline_[index * size_of(call.out.dtype)] != poison;
    return {baseline_wrote ? baseline_schedule_ : schedule, "it wrote memory outside the output"};
  }
  const std::uint32_t expected = reference_of(scratch_, batch, {row}, {col}).bits(0, 0);
  const bool is_right = bits == expected;
  return {is_right ? baseline_schedule_ : schedule, fmt::format("out[{}, {}, {}] is {:#x}, and the reference has {:#x}",
                                                                batch, row, col, is_right ? baseline : bits, expected)};
}

}  // namespace samebit
