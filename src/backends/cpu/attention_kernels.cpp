// The kernels for attention. Highway includes this file once for each instruction set.
#include "backends/cpu/attention_kernels.hpp"

#include "backends/cpu/simd/prelude.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace samebit::cpu::HWY_NAMESPACE {
namespace {

// Each part uses those before it.
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/cpu/simd/reals.inc"
#include "backends/cpu/simd/squares.inc"
#include "backends/cpu/simd/panels.inc"
#include "backends/cpu/simd/cached_blocks.inc"
namespace formulas {
#include "backends/cpu/simd/numbers.inc"
#include "backends/cpu/simd/extremes.inc"
#include "contract/elementary.inc"
#include "contract/row_formulas.inc"
#include "contract/attention_formulas.inc"
#include "backends/cpu/simd/segments.inc"
}  // namespace formulas
// clang-format on

}  // namespace

const AttentionKernels* attention_kernels() {
  static constexpr AttentionKernels kernels{.pack_keys = pack_keys,
                                            .pack_values = pack_values,
                                            .multiply_keys = multiply_keys,
                                            .multiply_values = multiply_values,
                                            .weigh = formulas::weigh,
                                            .close = formulas::close_segment,
                                            .join = formulas::join_segment,
                                            .write = formulas::write_total};
  return &kernels;
}

}  // namespace samebit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
