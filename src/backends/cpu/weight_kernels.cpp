// The kernels for packed weights. Highway includes this file once for each instruction set.
#include "backends/cpu/simd/prelude.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/weight_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace samebit::cpu::HWY_NAMESPACE {
namespace {

// Each part uses those before it.
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/cpu/simd/reals.inc"
#include "backends/cpu/simd/panels.inc"
#include "backends/cpu/simd/codes.inc"
#include "backends/cpu/simd/weight_only.inc"
#include "backends/cpu/simd/int_dot.inc"
namespace formulas {
#include "backends/cpu/simd/numbers.inc"
#include "contract/elementary.inc"
#include "contract/int_dot.inc"
#include "backends/cpu/simd/quantise.inc"
}  // namespace formulas
// clang-format on

}  // namespace

WeightKernels weight_kernels(bool with_vnni) {
  WeightKernels kernels{.decode_panels = decode_panels,
                        .multiply_skinny = multiply_decoded,
                        .quantise = formulas::quantise,
                        .multiply_integers = multiply_integers<false>};
  if (with_vnni) kernels.multiply_integers = multiply_integers<HWY_TARGET == HWY_AVX3>;
  return kernels;
}

}  // namespace samebit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
