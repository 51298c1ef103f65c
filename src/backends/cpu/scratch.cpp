#include "backends/cpu/scratch.hpp"

#include <array>
#include <new>
#include <span>
#include <utility>

#include "base/error.hpp"

namespace samebit::cpu {
namespace {

constexpr std::align_val_t cache_line{64};

// The spans have no destructors, so a call from a static object's destructor finds them empty rather than dangling.
thread_local std::array<std::span<std::byte>, 5> buffers;

void release(std::span<std::byte>& buffer) { ::operator delete(std::exchange(buffer, {}).data(), cache_line); }

struct Owner {
  ~Owner() {
    for (std::span<std::byte>& buffer : buffers) release(buffer);
  }
};

}  // namespace

void* thread_scratch_bytes(Scratch use, std::size_t bytes) {
  std::span<std::byte>& buffer = buffers[static_cast<std::size_t>(use)];
  if (bytes > buffer.size()) {
    thread_local const Owner owner;
    release(buffer);
    void* memory = ::operator new(bytes, cache_line, std::nothrow);
    if (memory == nullptr) fail(ErrorKind::device, "cpu: out of memory for {} bytes of scratch", bytes);
    buffer = {static_cast<std::byte*>(memory), bytes};
  }
  return buffer.data();
}

}  // namespace samebit::cpu
