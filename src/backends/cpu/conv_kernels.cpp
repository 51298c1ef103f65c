// The kernels for convolution. Highway includes this file once for each instruction set.
#include "backends/cpu/conv_kernels.hpp"

#include "backends/cpu/simd/prelude.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace samebit::cpu::HWY_NAMESPACE {
namespace {

// Each part uses those before it.
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/cpu/simd/squares.inc"
#include "backends/cpu/simd/panels.inc"
#include "backends/cpu/simd/runs.inc"
#include "backends/cpu/simd/rectangles.inc"
#include "backends/cpu/simd/depthwise.inc"
// clang-format on

}  // namespace

const ConvKernels* conv_kernels() {
  static constexpr ConvKernels kernels{.panel_width = panel_width,
                                       .widen = widen_rectangle,
                                       .clear = clear_rectangle,
                                       .write = write_rectangle,
                                       .multiply_depthwise = multiply_depthwise};
  return &kernels;
}

}  // namespace samebit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
