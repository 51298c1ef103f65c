#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace samebit {

/// A value for the height, and one for the width.
using AxisPair = std::array<std::int64_t, 2>;

/// Reads `3x1` or `3,1`, with or without brackets around it, or `3` for both axes. Nothing if it is none of these.
std::optional<AxisPair> parse_axis_pair(std::string_view text);

/// `3x1`, or `3` if the two are equal.
std::string axis_pair_text(const AxisPair& pair);

}  // namespace samebit
