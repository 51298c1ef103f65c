#include "contract/conv.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace samebit {
namespace {

ConvLayout layout_of(const ConvView& view, const ConvExtents& extents, std::int64_t group_channels) {
  const auto [images, channels, height, width] = extents;
  const ConvExtents& strides = view.strides;
  const std::int64_t pixel = pixel_stride(view, extents);
  const int size = size_of(view.dtype);
  ConvLayout layout{view.dtype, ConvOrder::neither, size, height == 1 || strides[2] == width * pixel, false};

  std::uint64_t multiples = 0;
  bool is_ascending = true;
  const auto leave_by = [&](int axis) {
    if (extents[axis] == 1) return;
    multiples |= static_cast<std::uint64_t>(strides[axis]);
    is_ascending &= strides[axis] > 0;
  };
  leave_by(0);
  if (channels > 1 && strides[1] == 1) {
    layout.order = ConvOrder::channels_last;
    layout.joins_images = layout.joins_rows && (images == 1 || strides[0] == height * width * pixel);
    multiples |= static_cast<std::uint64_t>(group_channels);
    leave_by(2);
    leave_by(3);
  } else if (height * width > 1 && pixel == 1) {
    layout.order = ConvOrder::channels_first;
    multiples |= layout.joins_rows ? static_cast<std::uint64_t>(height * width) : 1;
    leave_by(1);
  }
  if (layout.order == ConvOrder::neither || !is_ascending) return layout;
  layout.vector_bytes = 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(view.data) | multiples * size | 16U);
  return layout;
}

}  // namespace

std::string_view name_of(ConvDirection direction) {
  static constexpr std::array<std::string_view, 3> names{"conv2d", "conv2d_grad_input", "conv2d_grad_weight"};
  return names.at(static_cast<std::size_t>(direction));
}

double ConvShape::flops() const {
  return 2.0 * static_cast<double>(images * output_pixels()) * static_cast<double>(filters) *
         static_cast<double>(group_channels() * taps());
}

ConvExtents extents_of(const ConvShape& shape, ConvTensor tensor) {
  if (tensor == ConvTensor::x) return {shape.images, shape.channels, shape.height.input, shape.width.input};
  if (tensor == ConvTensor::y) return {shape.images, shape.filters, shape.height.output(), shape.width.output()};
  return {shape.filters, shape.group_channels(), shape.height.kernel, shape.width.kernel};
}

std::int64_t pixel_stride(const ConvView& view, const ConvExtents& extents) {
  return view.strides[extents[3] > 1 ? 3 : (extents[2] > 1 ? 2 : 0)];
}

ConvProblem problem_of(const ConvCall& call) {
  const ConvShape& shape = call.shape;
  ConvProblem problem{
      call.direction, shape, {}, call.bias ? std::optional(call.bias->dtype) : std::nullopt, call.arithmetic};
  for (const ConvTensor tensor : all_conv_tensors) {
    problem.layouts[tensor] = layout_of(call.tensors[tensor], extents_of(shape, tensor),
                                        tensor == ConvTensor::y ? shape.group_filters() : shape.group_channels());
  }
  return problem;
}

int default_k_pieces(ConvDirection direction, const ConvShape& shape) {
  if (direction != ConvDirection::grad_weight) return 1;
  constexpr std::int64_t most_sums = 3 << 19, least_products = 256;
  const std::int64_t weights = shape.filters * shape.group_channels() * shape.taps();
  const std::int64_t most = std::min(most_sums / weights, shape.images * shape.output_pixels() / least_products);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(most, 1, max_k_pieces))));
}

GradientTaps::GradientTaps(const ConvAxis& axis, std::int64_t phase)
    : step(axis.stride / std::gcd(axis.stride, axis.dilation)), back(step * axis.dilation / axis.stride) {
  for (; first < std::min(step, axis.kernel); ++first) {
    const std::int64_t distance = phase + axis.padding - first * axis.dilation;
    if (distance % axis.stride != 0) continue;
    count = ceil_div(axis.kernel - first, step);
    shift = distance / axis.stride;
    return;
  }
}

}  // namespace samebit
