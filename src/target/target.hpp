#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "contract/contract.hpp"

namespace samebit {

enum class Dialect : std::uint8_t { cuda, glsl, msl };

enum class Feature : std::uint32_t {
  none = 0,
  async_copy = 1U << 0,             ///< cp.async
  warp_matrix = 1U << 1,            ///< mma.sync and ldmatrix
  tensor_copy = 1U << 2,            ///< TMA, and the mbarriers that it completes on
  warpgroup_matrix = 1U << 3,       ///< wgmma
  register_reallocation = 1U << 4,  ///< setmaxnreg
  clusters = 1U << 5,
  warp_roles = 1U << 6,  ///< Warps of one block that run different code.
  // Which f32 arithmetic its own instructions compute. Kernels emulate the other with integers.
  ieee_reals = 1U << 7,
  flushing_reals = 1U << 8,
  // The execution modes that a Vulkan device takes for f32.
  special_values_mode = 1U << 9,  ///< SignedZeroInfNanPreserve
  nearest_even_mode = 1U << 10,   ///< RoundingModeRTE
  keep_subnormals_mode = 1U << 11,
  flush_subnormals_mode = 1U << 12,
  f16_packing = 1U << 13,       ///< GLSL's packHalf2x16 rounds as the contracts do.
  dependent_launch = 1U << 14,  ///< A kernel may start before the one ahead of it in its stream has ended.
};

std::string_view name_of(Feature feature);

/// The threads that the IR treats as one. Where the hardware's groups have another size, it only numbers threads.
inline constexpr int warp_size = 32;

/// A product that one Vulkan subgroup computes, with f32 sums.
struct CooperativeMatrix {
  int m, n, k;
  Format operands;
  std::vector<Contract> contracts;  ///< Whose chain it follows. On a device, the probe finds them.
};

/// What a family of devices can do.
struct Target {
  std::string_view name;  ///< For CUDA, also the architecture that NVRTC compiles for.
  Dialect dialect = Dialect::cuda;
  int compute_capability = 0;  ///< 90 for 9.0
  std::uint32_t features = 0;
  /// What its matrix unit is expected to compute, without `+ftz`; `fma` if it has none. A device must pass the probe.
  Contract matrix_contract = Contract::fma;
  int shared_bytes = 0;     ///< The most that one block may use.
  int multiprocessors = 1;  ///< Of a typical device; a real device puts its own count here.
  int max_threads = 1024;
  int registers_per_multiprocessor = 65536;
  int max_registers_per_thread = 255;
  /// The lanes of the hardware's groups, if a launch can count on them being full and of this size; else 0.
  int subgroup_size = warp_size;
  std::vector<CooperativeMatrix> cooperative_matrices;
  /// After so many tests of a loop's condition, in all, the driver silently ends a thread's loops. 0 if it never does.
  int max_loop_tests = 0;

  [[nodiscard]] bool has(Feature feature) const {
    return (features & static_cast<std::uint32_t>(feature)) == static_cast<std::uint32_t>(feature);
  }
  void set(Feature feature, bool present) {
    features = (features & ~static_cast<std::uint32_t>(feature)) | (present ? static_cast<std::uint32_t>(feature) : 0);
  }

  /// Whether a barrier or a shuffle can cover just one warp.
  [[nodiscard]] bool has_warp_scope() const { return subgroup_size == warp_size; }
  [[nodiscard]] bool emulates_reals(bool flushing) const {
    return !has(flushing ? Feature::flushing_reals : Feature::ieee_reals);
  }
  [[nodiscard]] bool flushes_by_default() const { return emulates_reals(false) && !emulates_reals(true); }
  [[nodiscard]] bool has_matrix_unit_for(Format operands) const;
  /// What a call with such operands gets if it names no contract.
  [[nodiscard]] Contract default_contract(Format operands) const;
};

std::span<const Target> all_targets();
const Target& find_target(std::string_view name);

}  // namespace samebit
