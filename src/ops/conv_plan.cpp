#include "ops/conv_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "base/error.hpp"
#include "io/host_tensor.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {
namespace {

void check_real(std::string_view op, std::string_view name, const Tensor& tensor) {
  TensorChecks{op}.sound(name, tensor);
  if (!is_real(tensor.dtype()))
    fail(ErrorKind::bad_input, "{}: {} is {}, and must be f32, f16 or bf16", op, name, name_of(tensor.dtype()));
}

void check_channels(ConvDirection direction, Tensor::Dims x, Tensor::Dims weight, std::int64_t groups) {
  const std::string_view op = name_of(direction);
  const std::string_view x_name = name_of(direction, ConvTensor::x),
                         weight_name = name_of(direction, ConvTensor::weight);
  if (x[1] % groups != 0 || weight[0] % groups != 0) {
    fail(ErrorKind::bad_input, "{}: groups is {}, and must divide both the {} channels of {} and the {} filters of {}",
         op, groups, x[1], x_name, weight[0], weight_name);
  }
  if (weight[1] == x[1] / groups) return;
  fail(ErrorKind::bad_input, "{}: {} is {}, and must be {}: {} is {}, and groups is {}", op, weight_name,
       shape_text(weight), shape_text(ConvExtents{weight[0], x[1] / groups, weight[2], weight[3]}), x_name,
       shape_text(x), groups);
}

void check_axis(std::string_view op, std::string_view side, const ConvAxis& axis) {
  if (axis.kernel > max_conv_window) {
    fail(ErrorKind::bad_input, "{}: the kernel's {} is {}, and the limit is {}", op, side, axis.kernel,
         max_conv_window);
  }
  const std::int64_t padded = axis.input + 2 * axis.padding;
  if (padded > max_conv_extent) {
    fail(ErrorKind::bad_input, "{}: the padded input's {} is {}, and the limit is {}; split the image", op, side,
         padded, max_conv_extent);
  }
  if (axis.reach() < padded) return;
  fail(ErrorKind::bad_input,
       "{}: the kernel is larger than the padded input: its {} is {} at dilation {}, and the input's is {} with "
       "padding {}; it needs a padding of {} or more",
       op, side, axis.reach() + 1, axis.dilation, padded, axis.padding,
       ceil_div<std::int64_t>(axis.reach() + 1 - axis.input, 2));
}

void check_limits(ConvDirection direction, const ConvShape& shape) {
  const auto limit = [&](std::initializer_list<std::int64_t> factors, std::string_view what, std::string_view remedy) {
    constexpr std::int64_t over = max_conv_extent + 1;
    std::int64_t product = 1;
    for (const std::int64_t factor : factors) product = std::min(product * std::min(factor, over), over);
    if (product <= max_conv_extent) return;
    fail(ErrorKind::bad_input, "{}: {} is {}, and the limit is {}; {}", name_of(direction), what,
         fmt::join(factors, " * "), max_conv_extent, remedy);
  };
  const ConvAxis &height = shape.height, &width = shape.width;
  limit({shape.images, height.input, width.input}, "the input's count of pixels", "split the batch");
  limit({shape.images, height.output(), width.output()}, "the output's count of pixels", "split the batch");
  limit({height.kernel, width.kernel, shape.channels}, "the kernel's size times the channels", "use fewer channels");
  limit({height.kernel, width.kernel, shape.filters}, "the kernel's size times the filters", "use fewer filters");
  if (direction == ConvDirection::grad_input)
    limit({shape.groups, height.stride, width.stride}, "groups times the strides", "split the groups");
}

void check_y(const ConvArguments& arguments, const ConvShape& shape) {
  const ConvExtents expected = extents_of(shape, ConvTensor::y);
  if (std::ranges::equal(arguments.y.shape(), expected)) return;
  const ConvOptions& options = arguments.options;
  const auto named = [&](ConvTensor tensor) { return name_of(arguments.direction, tensor); };
  fail(ErrorKind::bad_input, "{}: {} is {}, but {} {} and {} {} give {} at stride {}, padding {} and dilation {}",
       name_of(arguments.direction), named(ConvTensor::y), shape_text(arguments.y.shape()), named(ConvTensor::x),
       shape_text(arguments.x.shape()), named(ConvTensor::weight), shape_text(arguments.weight.shape()),
       shape_text(expected), fmt::join(options.stride, "x"), fmt::join(options.padding, "x"),
       fmt::join(options.dilation, "x"));
}

void check_bias(const Tensor& bias, std::int64_t filters) {
  check_real("conv2d", "bias", bias);
  if (bias.rank() == 1 && bias.shape()[0] == filters) return;
  fail(ErrorKind::bad_input, "conv2d: bias is {} and must be [{}], one value for each filter", shape_text(bias.shape()),
       filters);
}

}  // namespace

std::string_view name_of(ConvDirection direction, ConvTensor tensor) {
  constexpr ByConvTensor<std::string_view> plain{"x", "weight", "y"}, gradients{"grad_x", "grad_weight", "grad_y"};
  const bool is_gradient =
      direction != ConvDirection::forward && (tensor == ConvTensor::y || tensor == result_of(direction));
  return is_gradient ? gradients[tensor] : plain[tensor];
}

std::optional<ConvDirection> find_conv_direction(std::string_view op) {
  for (const ConvDirection direction : all_conv_directions) {
    if (name_of(direction) == op) return direction;
  }
  return std::nullopt;
}

void check_conv_tensor(ConvDirection direction, ConvTensor which, const Tensor& tensor) {
  constexpr ByConvTensor<std::string_view> axes{"[N, C, H, W]", "[O, C / groups, R, S]", "[N, O, P, Q]"};
  const std::string_view op = name_of(direction), name = name_of(direction, which);
  if (tensor.rank() != 4)
    fail(ErrorKind::bad_input, "{}: {} is {}, and must have the four axes {}", op, name, shape_text(tensor.shape()),
         axes[which]);
  if (is_empty(tensor))
    fail(ErrorKind::bad_input, "{}: {} is {}, and no extent of {} may be 0", op, name, shape_text(tensor.shape()),
         axes[which]);
  check_real(op, name, tensor);
}

void check_conv_options(ConvDirection direction, const ConvOptions& options) {
  const auto check = [&](std::string_view name, const std::array<std::int64_t, 2>& pair, std::int64_t least) {
    if (std::min(pair[0], pair[1]) >= least && std::max(pair[0], pair[1]) <= max_conv_window) return;
    fail(ErrorKind::bad_input, "{}: {} is {}, and must be from {} to {} on each axis", name_of(direction), name,
         fmt::join(pair, "x"), least, max_conv_window);
  };
  check("stride", options.stride, 1);
  check("padding", options.padding, 0);
  check("dilation", options.dilation, 1);
  if (options.groups < 1)
    fail(ErrorKind::bad_input, "{}: groups is {}, and must be 1 or more", name_of(direction), options.groups);
}

ConvShape conv_shape(ConvDirection direction, Tensor::Dims x, Tensor::Dims weight, const ConvOptions& options) {
  check_conv_options(direction, options);
  check_channels(direction, x, weight, options.groups);
  const auto axis = [&](int i) {
    return ConvAxis{x[2 + i], weight[2 + i], options.stride.at(i), options.padding.at(i), options.dilation.at(i)};
  };
  const ConvShape shape{x[0], x[1], weight[0], options.groups, axis(0), axis(1)};
  check_axis(name_of(direction), "height", shape.height);
  check_axis(name_of(direction), "width", shape.width);
  check_limits(direction, shape);
  return shape;
}

ConvCall plan_conv(const ConvArguments& arguments) {
  const ConvDirection direction = arguments.direction;
  if (direction > ConvDirection::grad_weight) {
    fail(ErrorKind::bad_input, "conv2d: the direction is {}, which is no value of ConvDirection",
         static_cast<int>(direction));
  }
  for (const ConvTensor tensor : all_conv_tensors) check_conv_tensor(direction, tensor, arguments[tensor]);
  ConvCall call{direction,
                conv_shape(direction, arguments.x.shape(), arguments.weight.shape(), arguments.options),
                {conv_view(arguments.x), conv_view(arguments.weight), conv_view(arguments.y)}};
  check_y(arguments, call.shape);
  if (const Tensor* bias = arguments.bias()) {
    check_bias(*bias, call.shape.filters);
    call.bias = conv_view(*bias);
  }
  return call;
}

ArithmeticRequest conv_request(const ConvCall& call, const ConvOptions& options) {
  const auto [first, second] = inputs_of(call.direction);
  return {.a = call.tensors[first].dtype,
          .b = call.tensors[second].dtype,
          .contract = options.contract,
          .compute = options.compute,
          .k_pieces = options.k_pieces != 0 ? options.k_pieces : default_k_pieces(call.direction, call.shape),
          .op = name_of(call.direction)};
}

void check_conv_memory(const ConvArguments& arguments) {
  const ConvDirection direction = arguments.direction;
  const auto named = [&](ConvTensor tensor) { return NamedArgument{name_of(direction, tensor), &arguments[tensor]}; };
  const auto [first, second] = inputs_of(direction);
  const std::array tensors{named(first), named(second), NamedArgument{"bias", arguments.bias()},
                           named(result_of(direction))};
  check_apart(name_of(direction), tensors, tensors.size() - 1, arguments.options.workspace,
              "write the result to other memory");
}

ConvView conv_view(const Tensor& tensor) {
  ConvView view{tensor.data(), tensor.dtype()};
  for (int axis = 0; axis < tensor.rank(); ++axis)
    view.strides.at(axis) = broadcast_stride(tensor, tensor.rank() - 1 - axis);
  return view;
}

}  // namespace samebit
