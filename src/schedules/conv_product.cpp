#include "schedules/conv_product.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "schedules/conv.hpp"

namespace samebit {

using enum ConvIndex;

ConvProduct::ConvProduct(const ConvProblem& problem)
    : problem(problem),
      sliding(ConvTensor::x),
      pointwise(ConvTensor::y),
      m(pixels),
      n(ConvIndex::features),
      k(window),
      plane{problem.shape.height.output(), problem.shape.width.output()},
      features(problem.shape.group_filters()),
      window_channels(problem.shape.group_channels()) {
  const ConvShape& shape = problem.shape;
  if (problem.direction == ConvDirection::grad_input) {
    std::swap(sliding, pointwise);
    std::swap(features, window_channels);
    phases = {std::min(shape.height.stride, shape.height.input), std::min(shape.width.stride, shape.width.input)};
    plane = {ceil_div(shape.height.input, shape.height.stride), ceil_div(shape.width.input, shape.width.stride)};
  }
  if (problem.direction == ConvDirection::grad_weight) {
    m = ConvIndex::features;
    n = window;
    k = pixels;
    taps_are_inner =
        problem.layouts.x.order != ConvOrder::channels_last && problem.layouts.weight.order != ConvOrder::channels_last;
  } else if (inner_index(pointwise) == pixels) {
    // Threads store runs along N. Exchanging the operands changes no product.
    std::swap(m, n);
  }
}

ConvTensor ConvProduct::tensor_over(ConvIndex first, ConvIndex second) const {
  if (first != pixels && second != pixels) return ConvTensor::weight;
  return first == window || second == window ? sliding : pointwise;
}

bool ConvProduct::has_phases() const {
  return problem.direction == ConvDirection::grad_input && problem.shape.height.stride * problem.shape.width.stride > 1;
}

bool ConvProduct::is_pixel_for_pixel(ConvTensor tensor) const {
  if (tensor != sliding) return tensor == pointwise && !has_phases();
  const auto is_plain = [](const ConvAxis& axis) { return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0; };
  return is_plain(problem.shape.height) && is_plain(problem.shape.width);
}

ConvIndex ConvProduct::inner_index(ConvTensor tensor) const {
  if (tensor == ConvTensor::weight)
    return problem.direction == ConvDirection::grad_input ? ConvIndex::features : window;
  if (problem.layouts[tensor].order == ConvOrder::channels_first) return pixels;
  return tensor == sliding ? window : ConvIndex::features;
}

int ConvProduct::vector_bytes(ConvTensor tensor) const {
  const ConvLayout& layout = problem.layouts[tensor];
  return layout.order == ConvOrder::channels_last || is_pixel_for_pixel(tensor) ? layout.vector_bytes
                                                                                : size_of(layout.dtype);
}

std::int64_t ConvProduct::extent(ConvIndex index) const {
  const ConvShape& shape = problem.shape;
  if (index != window) return index == pixels ? shape.images * plane[0] * plane[1] : features;
  const auto most_taps = [&](const ConvAxis& axis) {
    return has_phases() ? ceil_div(axis.kernel, axis.stride / std::gcd(axis.stride, axis.dilation)) : axis.kernel;
  };
  return most_taps(shape.height) * most_taps(shape.width) * window_channels;
}

MatmulProblem product_of(const ConvProblem& problem) {
  const ConvProduct product(problem);
  const auto matrix = [&](ConvIndex rows, ConvIndex cols) -> OperandLayout {
    const ConvTensor tensor = product.tensor_over(rows, cols);
    return {problem.layouts[tensor].dtype,
            product.inner_index(tensor) == cols ? Contiguous::along_row : Contiguous::along_column,
            product.vector_bytes(tensor), problem.layouts[tensor].on_host};
  };
  // The bias may run along M, so it is the addend `c`, with a beta of 1.
  return {.batch = product.matrices(),
          .m = product.extent(product.m),
          .n = product.extent(product.n),
          .k = padded_conv_k(product.extent(product.k), problem.arithmetic.k_pieces),
          .a = matrix(product.m, product.k),
          .b = matrix(product.k, product.n),
          .out = matrix(product.m, product.n),
          .c = problem.bias,
          .arithmetic = problem.arithmetic};
}

}  // namespace samebit
