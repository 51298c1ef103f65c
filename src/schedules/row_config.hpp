#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contract/row_ops.hpp"
#include "target/target.hpp"

namespace samebit {

enum class RowFamily : std::uint8_t {
  held,   ///< The row stays in registers, so it is read once.
  loop,   ///< A block reads its row once for each pass.
  split,  ///< Each pass is a kernel, and each chunk has a warp.
  map,    ///< For the ops that sum nothing.
};

struct RowConfig {
  RowFamily family = RowFamily::held;
  int threads = 32;  ///< Of one block, for each row.
  int rows = 1;      ///< Of a block; heads, for rope.
  int groups = 4;    ///< That a thread holds at a time.

  bool operator==(const RowConfig&) const = default;
  [[nodiscard]] int warps() const { return threads * rows / warp_size; }
  /// What a block holds of a row at a time.
  [[nodiscard]] int cols() const;
  /// Whether four warps share each chunk. A thread's one group is then two whole strands.
  [[nodiscard]] bool is_thin() const { return family == RowFamily::held && groups == 1 && threads > warp_size; }
};

std::string_view name_of(RowFamily family);
/// Such as `held-t128-r2-v4`. Each config has one spelling.
std::string name_of(const RowConfig& config);
std::optional<RowConfig> parse_row_config(std::string_view name);

/// Whether the op has one result for each row, and not one for each element.
bool has_row_result(RowOp op);

/// The elements of a group that lie side by side: one access to the rows, where the target can then sum them.
int run_of(const RowProblem& problem, const RowConfig& config, const Target& target);

/// The registers that a thread needs, with some for addresses.
int registers_of(const RowProblem& problem, const RowConfig& config, const Target& target);

/// Why the config cannot run the problem; empty if it can. The length of its loops is not looked at.
std::string refusal_of(const RowProblem& problem, const RowConfig& config, const Target& target);

/// Those worth timing, most promising first, whether they are refused or not.
std::vector<RowConfig> row_configs(const RowProblem& problem, const Target& target);

}  // namespace samebit
