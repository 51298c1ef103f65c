#include "ops/guarded_workspace.hpp"

#include <algorithm>
#include <array>

#include "ops/host_matrix.hpp"

namespace samebit {

GuardedWorkspace::GuardedWorkspace(Backend& backend, std::size_t bytes) : backend_(backend), bytes_(bytes) {
  if (bytes > 0) buffer_ = backend.allocate(bytes + 2 * guard_bytes);
}

void GuardedWorkspace::poison_all() {
  if (buffer_) backend_.fill(buffer_.get(), poison, bytes_ + 2 * guard_bytes);
}

bool GuardedWorkspace::guards_hold(std::size_t used) const {
  if (!buffer_) return true;
  std::array<std::byte, 2 * guard_bytes> guards{};
  backend_.download(guards.data(), buffer_.get(), guard_bytes);
  backend_.download(&guards[guard_bytes], data() + std::min(used, bytes_), guard_bytes);
  return std::ranges::count(guards, poison) == std::ssize(guards);
}

}  // namespace samebit
