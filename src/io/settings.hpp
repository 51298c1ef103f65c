#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/axis_pair.hpp"

namespace samebit {

/// An op's `KEY=VALUE` pairs. A getter returns nothing for an absent key, and throws on a value of the wrong kind.
class Settings {
 public:
  /// `op` begins each message, and `noun` is what a key is called in them.
  explicit Settings(std::string op, std::string noun = "setting") : op_(std::move(op)), noun_(std::move(noun)) {}

  [[nodiscard]] const std::string& op() const { return op_; }

  /// Throws unless `pair` is `KEY=VALUE` with a new key.
  void add(std::string_view pair);
  void require_known(const std::vector<std::string_view>& keys) const;

  [[nodiscard]] std::optional<std::string> text(std::string_view key) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view key, std::int64_t least, std::int64_t most) const;
  [[nodiscard]] std::optional<AxisPair> pair(std::string_view key, std::int64_t least, std::int64_t most) const;
  [[nodiscard]] std::optional<float> real(std::string_view key) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view key) const;
  /// The value's position among `names`.
  [[nodiscard]] std::optional<std::size_t> choice(std::string_view key, std::span<const std::string_view> names) const;
  [[nodiscard]] std::optional<std::size_t> choice(std::string_view key,
                                                  std::initializer_list<std::string_view> names) const {
    return choice(key, std::span(names.begin(), names.size()));
  }

 private:
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;

  std::string op_;
  std::string noun_;
  std::map<std::string, std::string, std::less<>> values_;
};

/// Reads `OP:KEY=VALUE,KEY=VALUE`.
Settings parse_problem(std::string_view text);

}  // namespace samebit
