#include "ops/conv_precompiled.hpp"

#include "backends/cpu/conv.hpp"
#include "base/error.hpp"
#include "compiler/ir/builder.hpp"
#include "ops/conv_plan.hpp"
#include "ops/kernel_sources.hpp"

namespace samebit {
namespace {

/// After x, weight and y.
constexpr std::size_t bias_id = all_conv_tensors.size();

/// Calls `use(name, field)` in the order of the scalars.
template <class Shape, class Use>
void for_each_field(Shape& shape, const Use& use) {
  use("images", shape.images);
  use("channels", shape.channels);
  use("filters", shape.filters);
  use("groups", shape.groups);
  for (auto* axis : {&shape.height, &shape.width}) {
    const bool is_height = axis == &shape.height;
    use(is_height ? "height" : "width", axis->input);
    use(is_height ? "kernel_h" : "kernel_w", axis->kernel);
    use(is_height ? "stride_h" : "stride_w", axis->stride);
    use(is_height ? "padding_h" : "padding_w", axis->padding);
    use(is_height ? "dilation_h" : "dilation_w", axis->dilation);
  }
}

ir::Interface interface_of(const ConvProblem& problem) {
  ir::Interface in{.flushes = flushes(problem.arithmetic.contract)};
  std::map<const std::int64_t*, ir::Expr> scalars;
  const ConvShape& shape = problem.shape;
  for_each_field(shape, [&](std::string_view name, const std::int64_t& field) {
    const int least = name.starts_with("padding") ? 0 : 1;
    scalars[&field] = declare(in, ir::Scalar{std::string(name), ir::Type::i32, least, max_conv_extent});
  });
  const auto of = [&](const std::int64_t& field) { return scalars.at(&field); };
  const auto output = [&](const ConvAxis& axis) {
    return (of(axis.input) + of(axis.padding) * 2 - (of(axis.kernel) - 1) * of(axis.dilation) - 1) / of(axis.stride) +
           1;
  };
  const ir::Expr group_channels = of(shape.channels) / of(shape.groups);
  const ByConvTensor<std::vector<ir::Expr>> extents{
      {of(shape.images), of(shape.channels), of(shape.height.input), of(shape.width.input)},
      {of(shape.filters), group_channels, of(shape.height.kernel), of(shape.width.kernel)},
      {of(shape.images), of(shape.filters), output(shape.height), output(shape.width)}};
  for (const ConvTensor tensor : all_conv_tensors) {
    declare(in, ir::GlobalTensor{std::string(name_of(problem.direction, tensor)), problem.layouts[tensor].dtype,
                                 tensor == result_of(problem.direction) ? ir::Use::output : ir::Use::input,
                                 extents[tensor]});
  }
  declare(in, problem.bias ? ir::GlobalTensor{"bias", *problem.bias, ir::Use::input, {of(shape.filters)}}
                           : ir::GlobalTensor{"bias"});
  const ByConvTensor<ir::Expr> products{
      of(shape.height.kernel) * of(shape.width.kernel) * (of(shape.filters) / of(shape.groups)),
      of(shape.images) * output(shape.height) * output(shape.width),
      of(shape.height.kernel) * of(shape.width.kernel) * group_channels};
  in.reduction = {problem.arithmetic, products[result_of(problem.direction)], problem.arithmetic.k_pieces};
  return in;
}

/// The inverse of `cpu_conv_arguments`.
ConvCall call_of(const ConvProblem& problem, const Arguments& arguments) {
  ConvCall call{.direction = problem.direction, .arithmetic = problem.arithmetic};
  const std::int32_t* scalar = arguments.scalars.data();
  for_each_field(call.shape, [&](std::string_view /*name*/, std::int64_t& field) { field = *scalar++; });
  const auto view = [&](std::size_t id, DType dtype) {
    return ConvView{arguments.tensors.at(id).data, dtype, arguments.tensors.at(id).strides};
  };
  for (const ConvTensor tensor : all_conv_tensors)
    call.tensors[tensor] = view(static_cast<std::size_t>(tensor), problem.layouts[tensor].dtype);
  if (problem.bias) call.bias = view(bias_id, *problem.bias);
  return call;
}

}  // namespace

ConvProblem as_precompiled(const ConvProblem& problem) {
  ConvProblem any{.direction = problem.direction, .bias = problem.bias, .arithmetic = problem.arithmetic};
  for (const ConvTensor tensor : all_conv_tensors) any.layouts[tensor].dtype = problem.layouts[tensor].dtype;
  return any;
}

Arguments cpu_conv_arguments(const ConvCall& call, void* /*workspace*/) {
  Arguments arguments;
  std::int32_t* scalar = arguments.scalars.data();
  for_each_field(call.shape,
                 [&](std::string_view /*name*/, std::int64_t field) { *scalar++ = static_cast<std::int32_t>(field); });
  for (const ConvTensor tensor : all_conv_tensors)
    arguments.tensors.at(static_cast<std::size_t>(tensor)) = {call.tensors[tensor].data, call.tensors[tensor].strides};
  if (call.bias) arguments.tensors[bias_id] = {call.bias->data, call.bias->strides};
  return arguments;
}

std::shared_ptr<const Executable> precompiled_conv(const Backend& cpu, const ConvProblem& problem,
                                                   const std::string& schedule) {
  if (const std::string why = cpu_conv_refusal(problem, schedule); !why.empty())
    fail(ErrorKind::bad_input, "{}: {}", name_of(problem.direction), why);
  return std::make_shared<const Executable>(
      cpu, cpu_kernel(schedule, interface_of(problem)),
      [problem, schedule](const Arguments& arguments) { cpu_conv(call_of(problem, arguments), schedule); });
}

}  // namespace samebit
