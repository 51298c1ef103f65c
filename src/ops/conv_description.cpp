#include "ops/conv_description.hpp"

#include "io/axis_pair.hpp"
#include "io/quantities.hpp"
#include "ops/observation.hpp"

namespace samebit {
namespace {

const Tensor& traced_tensor(const TracedCall& call, ConvDirection direction, ConvTensor tensor) {
  return call.tensor(traced_name(direction, tensor), /*is_output=*/tensor == result_of(direction));
}

/// What is no pair is out of every range.
AxisPair traced_pair(const TracedCall& call, std::string_view name) {
  return parse_axis_pair(call.setting(name).value).value_or(AxisPair{-1, -1});
}

}  // namespace

std::string_view traced_name(ConvDirection direction, ConvTensor tensor) {
  return tensor == result_of(direction) ? "out" : name_of(direction, tensor);
}

CallDescription describe_conv(const ConvArguments& arguments, const ConvProblem& problem) {
  constexpr auto text = TracedSetting::Role::text;
  const ConvOptions& options = arguments.options;
  CallDescription call{name_of(problem.direction), problem.arithmetic};
  call.settings = {{text, "stride", axis_pair_text(options.stride)},
                   {text, "padding", axis_pair_text(options.padding)},
                   {text, "dilation", axis_pair_text(options.dilation)},
                   {text, "groups", std::to_string(options.groups)}};
  describe_request(options.contract, options.compute, call.settings);
  const auto add = [&](ConvTensor tensor) {
    call.tensors.push_back({.name = std::string(traced_name(problem.direction, tensor)),
                            .view = arguments[tensor],
                            .is_output = tensor == result_of(problem.direction),
                            .on_host = problem.layouts[tensor].on_host});
  };
  for (const ConvTensor tensor : inputs_of(problem.direction)) add(tensor);
  if (const Tensor* bias = arguments.bias()) call.tensors.push_back({.name = "bias", .view = *bias});
  add(result_of(problem.direction));
  return call;
}

TracedConv::TracedConv(const TracedCall& call)
    : direction(find_conv_direction(call.op).value_or(ConvDirection::forward)),
      x(traced_tensor(call, direction, ConvTensor::x)),
      weight(traced_tensor(call, direction, ConvTensor::weight)),
      y(traced_tensor(call, direction, ConvTensor::y)),
      arithmetic(call),
      options{.stride = traced_pair(call, "stride"),
              .padding = traced_pair(call, "padding"),
              .dilation = traced_pair(call, "dilation"),
              .groups = parse_number<std::int64_t>(call.setting("groups").value).value_or(-1),
              .contract = arithmetic.contract,
              .compute = arithmetic.compute,
              .k_pieces = arithmetic.k_pieces} {
  if (call.find_tensor("bias") != nullptr) options.bias = call.tensor("bias");
}

std::optional<int> traced_image_axis(const TracedCall& call, const TracedTensor& tensor) {
  const bool has_images = tensor.view.rank() == 4 && tensor.name != "weight";
  return has_images && call.op != name_of(ConvDirection::grad_weight) ? std::optional(0) : std::nullopt;
}

}  // namespace samebit
