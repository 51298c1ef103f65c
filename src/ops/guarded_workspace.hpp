#pragma once

#include <cstddef>

#include "device/backend.hpp"

namespace samebit {

inline constexpr std::size_t guard_bytes = 256;

/// A private workspace between two guard bands. With no bytes it holds nothing.
class GuardedWorkspace {
 public:
  GuardedWorkspace(Backend& backend, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return buffer_ ? buffer_.get() + guard_bytes : nullptr; }
  void poison_all();
  /// Whether, since it was poisoned, writes have kept within its first `used` bytes.
  [[nodiscard]] bool guards_hold(std::size_t used) const;

 private:
  Backend& backend_;
  std::size_t bytes_;
  Buffer buffer_;
};

}  // namespace samebit
