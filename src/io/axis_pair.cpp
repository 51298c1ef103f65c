#include "io/axis_pair.hpp"

#include <fmt/core.h>

#include "io/quantities.hpp"

namespace samebit {

std::optional<AxisPair> parse_axis_pair(std::string_view text) {
  if ((text.starts_with('(') && text.ends_with(')')) || (text.starts_with('[') && text.ends_with(']')))
    text = text.substr(1, text.size() - 2);
  const std::size_t cut = text.find_first_of("xX,");
  const auto height = parse_number<std::int64_t>(trimmed(text.substr(0, cut)));
  const auto width = cut == std::string_view::npos ? height : parse_number<std::int64_t>(trimmed(text.substr(cut + 1)));
  return height && width ? std::optional(AxisPair{*height, *width}) : std::nullopt;
}

std::string axis_pair_text(const AxisPair& pair) {
  return pair[0] == pair[1] ? std::to_string(pair[0]) : fmt::format("{}x{}", pair[0], pair[1]);
}

}  // namespace samebit
