#pragma once

#include <cstdint>
#include <vector>

#include "contract/contract.hpp"
#include "contract/packed_blocks.hpp"

namespace samebit {

/// Traces name it, since they hold panels.
inline constexpr int panel_layout_version = 1;

/// The panels of checked weights. Every code and scale keeps its value. The panels of rows from a multiple of 16 on are
/// a stretch of the whole's, so a large weight can be repacked in parts.
std::vector<std::uint32_t> repack(const WeightBlocks& weights);

/// The panels of `random_blocks`.
std::vector<std::uint32_t> random_panels(WeightFormat format, std::int64_t n, std::int64_t k, std::uint64_t seed);

/// One row of weights, read from panels in host memory.
struct WeightRow {
  WeightRow(WeightFormat format, const void* panels, std::int64_t k, std::int64_t row);

  /// The f32 value of a weight. This is the weight-only contract's definition.
  [[nodiscard]] float weight(const Reals& reals, std::int64_t k) const;

  int group;
  std::vector<std::int8_t> codes;  ///< Less the format's zero.
  std::vector<float> scales;       ///< For each group.
  std::vector<float> offsets;      ///< For each group, or none.
};

}  // namespace samebit
