#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "contract/conv.hpp"
#include "ops/arithmetic.hpp"

// What a convolution requires of its arguments. Nothing here allocates, unless it throws.
namespace samebit {

/// A public call. What it refers to must outlive it.
struct ConvArguments {
  ConvDirection direction;
  const Tensor &x, &weight, &y;
  const ConvOptions& options;

  [[nodiscard]] const Tensor& operator[](ConvTensor tensor) const {
    return *ByConvTensor<const Tensor*>{&x, &weight, &y}[tensor];
  }
  /// Null if there is none, or if the direction reads none.
  [[nodiscard]] const Tensor* bias() const {
    return direction == ConvDirection::forward && options.bias ? &*options.bias : nullptr;
  }
};

/// The two tensors that a direction reads, in the order of its function's parameters.
constexpr std::array<ConvTensor, 2> inputs_of(ConvDirection direction) {
  return {direction == ConvDirection::grad_input ? ConvTensor::y : ConvTensor::x,
          direction == ConvDirection::grad_weight ? ConvTensor::y : ConvTensor::weight};
}

/// That of the function's parameter: `x`, `grad_y` and so on.
std::string_view name_of(ConvDirection direction, ConvTensor tensor);

std::optional<ConvDirection> find_conv_direction(std::string_view op);

/// Throws unless the tensor has four axes that are not empty, of a type that ops compute on.
void check_conv_tensor(ConvDirection direction, ConvTensor which, const Tensor& tensor);

/// Throws unless the stride, padding, dilation and groups are in range.
void check_conv_options(ConvDirection direction, const ConvOptions& options);

/// The shape of a convolution with these x and weight, whose extents are positive. Throws unless they fit each other,
/// the options and the limits.
ConvShape conv_shape(ConvDirection direction, Tensor::Dims x, Tensor::Dims weight, const ConvOptions& options);

/// The call, but for its arithmetic. Throws unless types, shapes and settings suit the op.
ConvCall plan_conv(const ConvArguments& arguments);

/// For a planned call. It refers to the options.
ArithmeticRequest conv_request(const ConvCall& call, const ConvOptions& options);

/// Throws unless the memory of a planned call is present, and the result overlaps nothing.
void check_conv_memory(const ConvArguments& arguments);

/// An axis along which nothing moves has stride 0.
ConvView conv_view(const Tensor& tensor);

}  // namespace samebit
