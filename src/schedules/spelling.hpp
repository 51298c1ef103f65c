#pragma once

#include <charconv>
#include <string_view>

// Reads the names of schedules from the left.
namespace samebit {

/// Removes a prefix, if the text has it.
inline bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes a prefix and a number from 1 to `most`.
inline bool take(std::string_view& text, std::string_view prefix, int& number, int most = 1024) {
  if (!take(text, prefix)) return false;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc() && number >= 1 && number <= most;
}

}  // namespace samebit
