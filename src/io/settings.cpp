#include "io/settings.hpp"

#include <algorithm>
#include <span>

#include "base/error.hpp"
#include "io/quantities.hpp"

namespace samebit {
namespace {

std::string alternatives(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view& name : names) {
    if (!text.empty()) text += &name == &names.back() ? " or " : ", ";
    text += name;
  }
  return text;
}

}  // namespace

void Settings::add(std::string_view pair) {
  const std::size_t equals = pair.find('=');
  const std::string_view key = trimmed(pair.substr(0, equals));
  const std::string_view value = equals == std::string_view::npos ? "" : trimmed(pair.substr(equals + 1));
  if (key.empty() || value.empty()) fail(ErrorKind::bad_input, "{}: the {} '{}' is not NAME=VALUE", op_, noun_, pair);
  if (!values_.emplace(key, value).second) {
    fail(ErrorKind::bad_input, "{}: the {} '{}' is given twice", op_, noun_, key);
  }
}

void Settings::require_known(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, value] : values_) {
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) {
      fail(ErrorKind::bad_input, "{}: unknown {} '{}'; use {}", op_, noun_, key, alternatives(keys));
    }
  }
}

std::optional<std::string> Settings::text(std::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::int64_t> Settings::integer(std::string_view key, std::int64_t least, std::int64_t most) const {
  if (!values_.contains(key)) return std::nullopt;
  const auto value = parse_number<std::int64_t>(*text(key));
  if (!value || *value < least || *value > most) refuse(key, fmt::format("a whole number from {} to {}", least, most));
  return value;
}

std::optional<AxisPair> Settings::pair(std::string_view key, std::int64_t least, std::int64_t most) const {
  if (!values_.contains(key)) return std::nullopt;
  const auto value = parse_axis_pair(*text(key));
  if (!value || std::ranges::min(*value) < least || std::ranges::max(*value) > most)
    refuse(key, fmt::format("a whole number from {} to {}, or one for each axis, such as 2x1", least, most));
  return value;
}

std::optional<float> Settings::real(std::string_view key) const {
  if (!values_.contains(key)) return std::nullopt;
  const auto value = parse_number<float>(*text(key));
  if (!value) refuse(key, "a number in the range of f32, such as 0.5");
  return value;
}

std::optional<bool> Settings::flag(std::string_view key) const {
  const auto value = text(key);
  if (!value) return std::nullopt;
  if (value == "1" || value == "true" || value == "True") return true;
  if (value == "0" || value == "false" || value == "False") return false;
  refuse(key, "0 or 1");
}

std::optional<std::size_t> Settings::choice(std::string_view key, std::span<const std::string_view> names) const {
  if (!values_.contains(key)) return std::nullopt;
  const auto found = std::find(names.begin(), names.end(), *text(key));
  if (found == names.end()) refuse(key, alternatives(names));
  return found - names.begin();
}

void Settings::refuse(std::string_view key, std::string_view expected) const {
  fail(ErrorKind::bad_input, "{}: {} cannot be '{}'; use {}", op_, key, *text(key), expected);
}

Settings parse_problem(std::string_view text) {
  const std::size_t colon = text.find(':');
  if (colon == std::string_view::npos) {
    fail(ErrorKind::bad_input, "'{}' is not a problem; write one like matmul:m=16,n=4096,k=4096,dtype=bf16", text);
  }
  Settings settings{std::string(trimmed(text.substr(0, colon)))};
  for (std::size_t end = colon; end < text.size();) {
    const std::size_t begin = end + 1;
    end = std::min(text.find(',', begin), text.size());
    if (const std::string_view pair = trimmed(text.substr(begin, end - begin)); !pair.empty()) settings.add(pair);
  }
  return settings;
}

}  // namespace samebit
