#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace samebit {

enum class AttentionFamily : std::uint8_t { wgmma, mma, coop, fma };

/// A block computes `rows` pairs of a query and a head.
struct AttentionConfig {
  AttentionFamily family = AttentionFamily::fma;
  int rows = 16;
  int heads = 1;  ///< Of one group, which lie side by side in the rows and so share each load of keys.
  int warps_down = 1, warps_across = 1;  ///< Along the rows, and along the output's channels.
  int stages = 1;
  /// If not 0, keys arrive so many channels at a time, and scores pass through shared memory.
  int slice = 0;
  std::array<int, 3> instruction{};  ///< M, N and K of a cooperative product.
  bool tma = false;                  ///< An `mma` schedule with a loader warp.
  bool parked = false;               ///< The total of the segments so far waits in shared memory.
  bool overlap = false;              ///< wgmma multiplies one block's values while the next one's weights are made.
  bool split = false;                ///< Each segment has its own block, and a second kernel folds them.

  bool operator==(const AttentionConfig&) const = default;
  [[nodiscard]] int warps() const { return warps_down * warps_across; }
  [[nodiscard]] bool is_sliced() const { return slice != 0; }
  [[nodiscard]] bool has_loader() const { return tma || family == AttentionFamily::wgmma; }
};

std::string_view name_of(AttentionFamily family);
/// Such as `wgmma-128-h4-w8x1-s2-parked`. Each config has one spelling.
std::string name_of(const AttentionConfig& config);
std::optional<AttentionConfig> parse_attention_config(std::string_view name);

}  // namespace samebit
