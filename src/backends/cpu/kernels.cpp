// Highway includes this file once for each instruction set, and with it the files in simd/.
#include "backends/cpu/kernels.hpp"

#include "backends/cpu/simd/prelude.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace samebit::cpu::HWY_NAMESPACE {

// In files of their own, which compile side by side.
WeightKernels weight_kernels(bool with_vnni);
RowKernel row_kernel();
const AttentionKernels* attention_kernels();
const ConvKernels* conv_kernels();

namespace {

// Each part uses those before it.
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/cpu/simd/reals.inc"
#include "backends/cpu/simd/squares.inc"
#include "backends/cpu/simd/panels.inc"
#include "backends/cpu/simd/streams.inc"
#include "backends/cpu/simd/pack.inc"
#include "backends/cpu/simd/lookahead.inc"
#include "backends/cpu/simd/skinny.inc"
#include "backends/cpu/simd/fma.inc"
#include "backends/cpu/simd/mma.inc"
#include "backends/cpu/simd/epilogue.inc"
// clang-format on

Kernels kernels(bool with_vnni) {
  return {.name = with_vnni ? "AVX3_VNNI" : hwy::TargetName(HWY_TARGET),
          .unit_flushes = unit_flushes,
          .pack_rows = pack_rows,
          .pack_panels = pack_panels,
          .round = round_values,
          .find_powers = find_powers,
          .multiply_fma = multiply_fma,
          .multiply_mma = multiply_mma,
          .multiply_skinny = multiply_skinny,
          .add = add_sums,
          .finish = finish,
          .weights = weight_kernels(with_vnni),
          .compute_row = row_kernel(),
          .attention = attention_kernels(),
          .conv = conv_kernels()};
}

}  // namespace
}  // namespace samebit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace samebit::cpu {
namespace {

bool has_vnni([[maybe_unused]] std::int64_t target) {
#ifdef __x86_64__
  __builtin_cpu_init();
  return target == HWY_AVX3 && __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

std::vector<Kernels> find_supported_kernels() {
  using Compiled = std::pair<std::int64_t, Kernels (*)(bool)>;
  const std::array<Compiled, 4> faster{{{HWY_AVX3, HWY_CHOOSE_AVX3(kernels)},
                                        {HWY_AVX2, HWY_CHOOSE_AVX2(kernels)},
                                        {HWY_SSE4, HWY_CHOOSE_SSE4(kernels)},
                                        {HWY_NEON, HWY_CHOOSE_NEON(kernels)}}};
  const std::int64_t supported = hwy::SupportedTargets() & ~HWY_STATIC_TARGET;
  std::vector<Kernels> found;
  const auto add = [&](const Compiled& compiled) {
    if (has_vnni(compiled.first)) found.push_back(compiled.second(true));
    found.push_back(compiled.second(false));
  };
  for (const Compiled& compiled : faster) {
    if (compiled.second != nullptr && (supported & compiled.first) != 0) add(compiled);
  }
  add({HWY_STATIC_TARGET, HWY_STATIC_DISPATCH(kernels)});
  return found;
}

}  // namespace

std::span<const Kernels> supported_kernels() {
  // Never freed, so that a call from a static object's destructor still works.
  static const auto* const found = new std::vector(find_supported_kernels());
  return *found;
}

}  // namespace samebit::cpu
#endif
