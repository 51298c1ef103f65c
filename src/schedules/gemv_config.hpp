#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "target/target.hpp"

namespace samebit {

/// A matmul in which the weights go from memory straight to the threads that multiply them. Each output is shared by
/// `lanes` that own its pieces of K, or under integer dots take turns with its panels. None of it changes a bit.
struct GemvConfig {
  int m = 1, n = 0;  ///< One workgroup's outputs.
  int k = 0;         ///< One lane's step.
  int warps = 1;
  int lanes = 1;
  int vector = 1;        ///< The elements or words of b in one load.
  bool shuffle = false;  ///< An output's lanes lie in one warp, and combine without shared memory.
  bool mma = false;      ///< Each lane is whole warps, which multiply bytes on the matrix unit.

  bool operator==(const GemvConfig&) const = default;

  [[nodiscard]] int threads() const { return warps * warp_size; }
  /// The threads of one lane.
  [[nodiscard]] int owners() const { return threads() / lanes; }
  [[nodiscard]] int tokens_per_thread() const { return mma ? m / 4 : m; }
  [[nodiscard]] int outputs_per_thread() const { return (mma ? 4 : 1) * n / owners(); }
  /// Under integer dots, the steps whose activations are quantised at once: enough for a block of 32 in each thread.
  [[nodiscard]] int span() const { return std::max(threads() * 32 / (m * lanes * k), 1); }
  /// Whether the lanes' sums meet in shared memory.
  [[nodiscard]] bool gathers() const { return lanes > 1 && !shuffle; }
};

/// Such as `gemv-1x32x128-w8-l16-v2`. Tuning records store it.
std::string name_of(const GemvConfig& config);

/// The inverse of name_of. Each config has one spelling, and any other gives nothing.
std::optional<GemvConfig> parse_gemv_config(std::string_view name);

}  // namespace samebit
