#include "device/elements.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "base/number.hpp"
#include "device/overlap.hpp"

namespace samebit {
namespace {

/// A box of elements to copy. Steps count bytes.
struct Box {
  struct Axis {
    std::int64_t extent, from_step, to_step;
  };

  const char* from;
  char* to;
  int size;
  int rank = 0;
  std::array<Axis, Tensor::max_rank> axes{};

  [[nodiscard]] std::int64_t count() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= axes[axis].extent;
    return count;
  }

  /// Gives `use` the two halves along the axis that is greatest by `measure`.
  template <class Measure, class Use>
  void halve(const Measure& measure, const Use& use) const {
    const auto axis = std::ranges::max_element(axes.begin(), axes.begin() + rank, {}, measure) - axes.begin();
    Box low = *this, high = *this;
    const std::int64_t half = low.axes[axis].extent = axes[axis].extent / 2;
    high.axes[axis].extent -= half;
    high.from += half * axes[axis].from_step;
    high.to += half * axes[axis].to_step;
    use(low);
    use(high);
  }
};

std::int64_t reach_of(const Box::Axis& axis) { return (axis.extent - 1) * std::abs(axis.from_step); }

template <int size>
void copy_along(const Box& box, int axis, const char* from, char* to) {
  const Box::Axis along = box.axes[axis];
  if (axis + 1 < box.rank) {
    for (std::int64_t i = 0; i < along.extent; ++i)
      copy_along<size>(box, axis + 1, from + i * along.from_step, to + i * along.to_step);
  } else if (along.from_step == size) {
    std::memcpy(to, from, along.extent * size);
  } else {
    for (std::int64_t i = 0; i < along.extent; ++i) std::memcpy(to + i * size, from + i * along.from_step, size);
  }
}

/// A transpose goes by boxes that fit the cache.
void gather(const Box& box) {
  constexpr std::int64_t cached_elements = 4096;
  if (box.axes[box.rank - 1].from_step != box.size && box.count() > cached_elements)
    return box.halve(&Box::Axis::extent, gather);
  static constexpr std::array by_size{copy_along<1>, copy_along<2>, copy_along<4>, copy_along<8>};
  by_size.at(std::countr_zero(static_cast<unsigned>(box.size)))(box, 0, box.from, box.to);
}

/// Fetches whole spans, unless they are large and mostly gaps.
void download(Backend& backend, const Box& box) {
  constexpr std::int64_t small_bytes = 1 << 20;
  std::int64_t below = 0, bytes = box.size;
  for (int axis = 0; axis < box.rank; ++axis) {
    bytes += reach_of(box.axes[axis]);
    if (box.axes[axis].from_step < 0) below += reach_of(box.axes[axis]);
  }
  if (bytes > std::max(small_bytes, 2 * box.count() * box.size))
    return box.halve(reach_of, [&](const Box& half) { download(backend, half); });
  const auto span = std::make_unique_for_overwrite<char[]>(bytes);
  backend.download(span.get(), box.from - below, bytes);
  Box on_host = box;
  on_host.from = span.get() + below;
  gather(on_host);
}

}  // namespace

std::string read_elements(Backend& backend, const Tensor& tensor) {
  if (is_empty(tensor)) return {};
  Box box{static_cast<const char*>(tensor.data()), nullptr, size_of(tensor.dtype())};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] > 1) box.axes[box.rank++] = {tensor.shape()[axis], tensor.strides()[axis] * box.size, 0};
  }
  if (box.rank == 0) box.axes[box.rank++] = {1, 0, 0};
  std::int64_t bytes = box.size;
  for (int axis = box.rank - 1; axis >= 0; --axis) {
    box.axes[axis].to_step = bytes;
    bytes *= box.axes[axis].extent;
  }
  std::string elements(bytes, '\0');
  box.to = elements.data();
  dynamic_cast<HostBackend*>(&backend) != nullptr ? gather(box) : download(backend, box);
  return elements;
}

}  // namespace samebit
