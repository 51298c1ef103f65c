#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backends/cpu/machine.hpp"
#include "contract/attention.hpp"

namespace samebit::cpu {

/// The limit on a tile, which bounds each thread's scratch memory.
inline constexpr int max_attention_rows = 1536;

/// Spelt `packed-r384`, `skinny-r16` or `skinny-r16-split`. A row is one head of one query.
struct AttentionSchedule {
  bool is_skinny;  ///< Multiplies keys and values where they lie, instead of copying each block into panels.
  int rows;        ///< The most in a tile.
  bool splits;     ///< A task is one segment of a tile, instead of all.

  bool operator==(const AttentionSchedule&) const = default;
};

std::string name_of(const AttentionSchedule& schedule);

/// Nothing unless `name` is the very name of a schedule within the limits.
std::optional<AttentionSchedule> parse_attention_schedule(std::string_view name);

}  // namespace samebit::cpu
