// The kernels for row ops. Highway includes this file once for each instruction set.
#include <array>
#include <numeric>
#include <utility>

#include "backends/cpu/scratch.hpp"
#include "backends/cpu/simd/prelude.hpp"
#include "contract/row_formulas.hpp"
#include "contract/row_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace samebit::cpu::HWY_NAMESPACE {
namespace {

// Each part uses those before it.
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/cpu/simd/reals.inc"
namespace formulas {
#include "backends/cpu/simd/numbers.inc"
#include "contract/elementary.inc"
#include "contract/row_formulas.inc"
#include "contract/pointwise_formulas.inc"
#include "contract/sample_formulas.inc"
#include "backends/cpu/simd/chunks.inc"
#include "backends/cpu/simd/rows.inc"
#include "backends/cpu/simd/sample.inc"
// clang-format on

void compute_row(const RowCall& call, std::int64_t index, int threads) {
  const Row row(call, index, threads);
  switch (call.op) {
    case RowOp::rms_norm:
      return rms_norm(row);
    case RowOp::layer_norm:
      return layer_norm(row);
    case RowOp::softmax:
    case RowOp::log_softmax:
    case RowOp::log_prob:
      return softmax(row);
    case RowOp::sum:
      return row.write_result(plain_sum(row));
    case RowOp::mean:
      return row.write_result(mean_of(plain_sum(row), row.cols));
    case RowOp::silu_mul:
      return silu_mul(row);
    case RowOp::gelu:
      return gelu(row);
    case RowOp::pointwise:
      return pointwise(row);
    case RowOp::rope:
      return rope(row);
    case RowOp::rope_tables:
      return rope_tables(row);
    case RowOp::sample:
      return store_integer(call[RowSlot::out], call[RowSlot::out].offset(index), choose_token(row));
  }
}

}  // namespace formulas
}  // namespace

RowKernel row_kernel() { return formulas::compute_row; }

}  // namespace samebit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
