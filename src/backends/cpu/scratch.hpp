#pragma once

#include <cstddef>
#include <cstdint>

namespace samebit::cpu {

/// What a thread may need at the same time.
enum class Scratch : std::uint8_t {
  task,        ///< For one tile, or one row.
  sums,        ///< Of one tile of a product.
  normalised,  ///< A, after a leading norm. The workers read this and the rest from the calling thread's.
  quantised,
  segments,  ///< Of split attention or a split convolution, until they are folded.
};

/// Memory of this thread, aligned to a cache line, until its next request for the same use. Each thread keeps its
/// largest, since faulting in fresh pages would cost more than a small call.
void* thread_scratch_bytes(Scratch use, std::size_t bytes);

template <class T>
T* thread_scratch(Scratch use, std::size_t count) {
  return static_cast<T*>(thread_scratch_bytes(use, count * sizeof(T)));
}

}  // namespace samebit::cpu
