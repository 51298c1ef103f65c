#include "backends/cpu/conv_product.hpp"

#include <algorithm>
#include <utility>

namespace samebit::cpu {
namespace {

// Along a height or a width, tap j of position i lies at first + i * step + j * tap_step.
struct Slide {
  std::int64_t positions = 1, step = 1, first = 0, taps = 1, tap_step = 1;

  [[nodiscard]] bool leaves(std::int64_t extent) const {
    const std::int64_t reach = (taps - 1) * tap_step;
    return first + std::min<std::int64_t>(reach, 0) < 0 ||
           first + (positions - 1) * step + std::max<std::int64_t>(reach, 0) >= extent;
  }
};

// A tensor as [images, channels, height, width] for each group.
struct Planes {
  Planes(const ConvCall& call, ConvTensor tensor)
      : view(call.tensors[tensor]), extents(extents_of(call.shape, tensor)) {
    // An axis of one element may have any stride, and products with it might overflow.
    for (int axis = 0; axis < 4; ++axis) view.strides[axis] *= extents[axis] > 1 ? 1 : 0;
    const int grouped = tensor == ConvTensor::weight ? 0 : 1;
    extents[grouped] /= call.shape.groups;
    groups = {call.shape.groups, {extents[grouped] * view.strides[grouped]}};
  }

  // Rows are (image, position down, position across), and columns are (tap down, tap across, channel).
  [[nodiscard]] WindowMatrix windows(const Slide& down, const Slide& across) const {
    const ConvExtents& strides = view.strides;
    // Coordinates are kept only where there is padding to find, since they keep digits from joining. Where a row of
    // few channels is one run in memory, the width is counted in channels, so that it stays one.
    const bool pads_down = down.leaves(extents[2]), pads_across = across.leaves(extents[3]);
    const bool in_channels =
        pads_across && extents[1] < depth_step && across.tap_step == 1 && strides[3] == extents[1] * strides[1];
    const Place row{strides[2], pads_down ? 1 : 0, 0};
    const Place pixel{strides[3], 0, in_channels ? extents[1] : (pads_across ? 1 : 0)};
    return {.data = view.data,
            .dtype = view.dtype,
            .origin = row * down.first + pixel * across.first,
            .height = extents[2],
            .width = extents[3] * std::max<std::int64_t>(pixel.w, 1),
            .rows = WindowAxis({across.positions, pixel * across.step}, {down.positions, row * down.step},
                               {extents[0], {strides[0]}}),
            .cols = WindowAxis({extents[1], {strides[1], 0, in_channels ? 1 : 0}},
                               {across.taps, pixel * across.tap_step}, {down.taps, row * down.tap_step}),
            .groups = WindowAxis(groups)};
  }

  [[nodiscard]] WindowMatrix pixels_by_channels() const { return windows({extents[2]}, {extents[3]}); }
  [[nodiscard]] WindowMatrix taps_by_filters() const {
    return windows({.taps = extents[2]}, {.taps = extents[3]}).transposed();
  }

  ConvView view;
  ConvExtents extents;
  Digit groups;
};

ConvTensor windowed_in(ConvDirection direction) {
  return direction == ConvDirection::grad_input ? ConvTensor::y : ConvTensor::x;
}

WindowMatrix input_windows(const ConvCall& call) {
  const auto slide = [](const ConvAxis& axis) {
    return Slide{axis.output(), axis.stride, -axis.padding, axis.kernel, axis.dilation};
  };
  return Planes(call, ConvTensor::x).windows(slide(call.shape.height), slide(call.shape.width));
}

ConvProduct forward_product(const ConvCall& call) {
  ConvProduct product{input_windows(call), Planes(call, ConvTensor::weight).taps_by_filters(),
                      Planes(call, ConvTensor::y).pixels_by_channels()};
  if (!call.bias) return product;
  const Place filter{call.shape.filters > 1 ? call.bias->strides[0] : 0};
  product.bias = {.data = call.bias->data,
                  .dtype = call.bias->dtype,
                  .cols = WindowAxis({call.shape.group_filters(), filter}),
                  .groups = WindowAxis({call.shape.groups, filter * call.shape.group_filters()})};
  return product;
}

std::int64_t phases_along(const ConvAxis& axis) { return std::min(axis.stride, axis.input); }

ByConvTensor<Slide> gradient_slides(const ConvAxis& axis, std::int64_t phase) {
  const GradientTaps taps(axis, phase);
  const std::int64_t positions = ceil_div(axis.input - phase, axis.stride);
  return {.x = {positions, axis.stride, phase},
          .weight = {.first = taps.first, .taps = taps.count, .tap_step = taps.step},
          .y = {positions, 1, taps.shift, taps.count, -taps.back}};
}

ConvProduct input_gradient_product(const ConvCall& call, std::int64_t phase) {
  const ByConvTensor<Slide> down = gradient_slides(call.shape.height, phase / phases_along(call.shape.width));
  const ByConvTensor<Slide> across = gradient_slides(call.shape.width, phase % phases_along(call.shape.width));
  Planes weight(call, ConvTensor::weight);
  std::swap(weight.extents[0], weight.extents[1]);
  std::swap(weight.view.strides[0], weight.view.strides[1]);
  return {Planes(call, ConvTensor::y).windows(down.y, across.y),
          weight.windows(down.weight, across.weight).transposed(),
          Planes(call, ConvTensor::x).windows(down.x, across.x)};
}

ConvProduct weight_gradient_product(const ConvCall& call) {
  return {input_windows(call).transposed(), Planes(call, ConvTensor::y).pixels_by_channels(),
          Planes(call, ConvTensor::weight).taps_by_filters()};
}

}  // namespace

ConvProduct ConvProduct::transposed() const {
  ConvProduct product = *this;
  product.a = b.transposed();
  product.b = a.transposed();
  product.out = out.transposed();
  product.is_transposed = !is_transposed;
  return product;
}

std::int64_t count_phases(ConvDirection direction, const ConvShape& shape) {
  return direction == ConvDirection::grad_input ? phases_along(shape.height) * phases_along(shape.width) : 1;
}

ConvProduct product_of(const ConvCall& call, std::int64_t phase) {
  ConvProduct product = call.direction == ConvDirection::forward      ? forward_product(call)
                        : call.direction == ConvDirection::grad_input ? input_gradient_product(call, phase)
                                                                      : weight_gradient_product(call);
  product.arithmetic = call.arithmetic;
  // The zeros that fill the sequence only set the pieces' length. As products they could only turn -0 into +0.
  product.k = product.a.cols.size();
  product.piece_length = piece_length(padded_conv_k(product.k, call.arithmetic.k_pieces), call.arithmetic.k_pieces);
  return product;
}

bool is_depthwise(ConvDirection direction, const ConvShape& shape) {
  return extents_of(shape, windowed_in(direction))[1] == shape.groups;
}

ConvProduct depthwise_product_of(ConvCall call, std::int64_t phase) {
  const ConvTensor tensor = windowed_in(call.direction);
  const Planes planes(call, tensor);
  call.tensors[tensor].strides = {planes.extents[2] * planes.extents[3], 0, planes.extents[3], 1};
  ConvProduct product = product_of(call, phase);
  product.pixels = planes.pixels_by_channels().across_groups(0);
  return product;
}

}  // namespace samebit::cpu
