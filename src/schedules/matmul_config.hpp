#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace samebit {

enum class MatmulFamily : std::uint8_t {
  wgmma,   ///< Warpgroup products, fed by TMA.
  mma,     ///< Warp products.
  skinny,  ///< Warp or cooperative products with b as the 16-row operand, so that M is padded to 8 only.
  fma,     ///< Each thread's own IEEE fma, in lockstep with its loads.
  coop,    ///< Vulkan's cooperative products, in lockstep with their loads.
};

inline constexpr int max_resident_k = 1 << 16;

/// All that the tuner may choose. None of it changes a bit of the result.
struct MatmulConfig {
  MatmulFamily family = MatmulFamily::fma;
  int m = 0, n = 0, k = 0;  ///< One block's tile, and its step along K.
  int warps_m = 1, warps_n = 1;
  int stages = 2;
  int band = 1;          ///< Clusters that follow each other along the leading axis before the other axis moves.
  int cluster = 1;       ///< Blocks along the leading axis that share one load of the other operand.
  bool n_leads = false;  ///< The leading axis is N, not M.
  bool tma = false;      ///< `mma` and `skinny` only: a loader warp drives TMA.
  bool swap = false;     ///< `wgmma` only: b is the 64-row operand.
  bool staged = false;   ///< The output leaves through shared memory and TMA.
  bool split = false;    ///< Each of the k_pieces has its own block, and a second kernel adds them.
  bool half = false;     ///< `fma` only: an operand whose values fit 16 bits stays in them until it is in registers.
  int copiers = 0;       ///< Further warps that only help to fill the ring, in lockstep.
  std::array<int, 3> instruction{};  ///< M, N and K of a cooperative product; zeros for any other.
  int prefetch = 1;                  ///< Steps whose loads are in flight at once, when they pass through registers.
  /// Packed weights wait in the ring as they are, and are decoded into the instruction's operand.
  bool direct = false;
  /// The most M and K of a normalised `a` that stays in shared memory; zeros if it is streamed.
  std::array<int, 2> resident{};
  bool interleaved = false;  ///< `fma` only: a thread's columns alternate with its neighbours', and are not in runs.
  bool early = false;        ///< It starts while the launch before it ends.
  int ahead = 0;             ///< Steps of b that it brings into the L2 cache meanwhile.
  bool once = false;         ///< The L2 cache drops b first, since few blocks read each tile of it.
  bool parked = false;       ///< The sum of the first half of the k_pieces waits in shared memory.
  bool eager = false;        ///< A second loader fills a ring with a constant b, without waiting for earlier launches.

  bool operator==(const MatmulConfig&) const = default;

  /// Such blocks are also persistent, so that the loader runs ahead into the next tile.
  [[nodiscard]] bool has_loader() const { return family == MatmulFamily::wgmma || tma; }
  [[nodiscard]] int loaders() const { return (has_loader() ? 1 : 0) + (eager ? 1 : 0); }
  /// The instruction computes the transposed product.
  [[nodiscard]] bool is_swapped() const { return family == MatmulFamily::skinny || swap; }
  [[nodiscard]] bool is_cooperative() const { return instruction[0] != 0; }
  [[nodiscard]] bool keeps_a() const { return resident[0] != 0; }
  /// That multiply.
  [[nodiscard]] int warps() const { return warps_m * warps_n; }
};

std::string_view name_of(MatmulFamily family);

/// Such as `wgmma-128x256x64-w8x1-s4-b8-c2-staged`. Tuning records store it.
std::string name_of(const MatmulConfig& config);

/// The inverse of name_of. Each config has one spelling, and any other gives nothing.
std::optional<MatmulConfig> parse_matmul_config(std::string_view name);

}  // namespace samebit
