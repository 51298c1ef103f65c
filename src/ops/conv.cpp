#include "ops/conv.hpp"

#include "ops/conv_description.hpp"
#include "ops/conv_job.hpp"
#include "ops/observation.hpp"
#include "ops/tensor_checks.hpp"
#include "ops/tuning.hpp"
#include "tune/options.hpp"

namespace samebit {
namespace {

/// For a question about a call, whose tensors need have no memory.
ConvProblem problem_in_question(Context& context, const ConvArguments& arguments) {
  ConvCall call = plan_conv(arguments);
  call.arithmetic = allowed_arithmetic(context, conv_request(call, arguments.options));
  ConvProblem problem = problem_of(call);
  for (const ConvTensor tensor : all_conv_tensors)
    problem.layouts[tensor].on_host = is_on_host(context.backend(), arguments[tensor].data(), arguments.options.stream);
  return problem;
}

}  // namespace

void convolve(Context& context, const ConvArguments& arguments) {
  // The deadline of a first use covers the probe too. Other modes spare warm calls the clock.
  const auto start = context.mode() == Mode::first_use ? std::optional(steady_seconds()) : std::nullopt;
  const ConvOptions& options = arguments.options;
  ConvCall call = plan_conv(arguments);
  check_conv_memory(arguments);
  call.arithmetic = allowed_arithmetic(context, conv_request(call, options));

  Routes<ConvJob>::Request request{problem_of(call), options.schedule, options.workspace.size()};
  const std::array<const void*, 5> addresses{arguments.x.data(), arguments.weight.data(), arguments.y.data(),
                                             call.bias ? call.bias->data : nullptr,
                                             options.workspace.empty() ? nullptr : options.workspace.data()};
  const unsigned on_host = context.backend().locate(addresses, options.stream);
  for (const ConvTensor tensor : all_conv_tensors)
    request.problem.layouts[tensor].on_host = (on_host >> static_cast<unsigned>(tensor) & 1U) != 0;

  const auto kernel = context.conv().routes.kernel(request, options.stream, start);
  launch_call(
      context, options.stream, [&] { return describe_conv(arguments, request.problem); },
      [&] { (*kernel)(call, options.workspace.data(), options.stream); });
}

void conv2d(const Device& device, const Tensor& x, const Tensor& weight, const Tensor& y, const ConvOptions& options) {
  convolve(context_of(device), {ConvDirection::forward, x, weight, y, options});
}

void conv2d_grad_input(const Device& device, const Tensor& grad_y, const Tensor& weight, const Tensor& grad_x,
                       const ConvOptions& options) {
  convolve(context_of(device), {ConvDirection::grad_input, grad_x, weight, grad_y, options});
}

void conv2d_grad_weight(const Device& device, const Tensor& x, const Tensor& grad_y, const Tensor& grad_weight,
                        const ConvOptions& options) {
  convolve(context_of(device), {ConvDirection::grad_weight, x, grad_weight, grad_y, options});
}

std::vector<std::string> conv2d_schedules(const Device& device, ConvDirection direction, const Tensor& x,
                                          const Tensor& weight, const Tensor& y, const ConvOptions& options) {
  Context& context = context_of(device);
  return context.conv().routes.schedules(problem_in_question(context, {direction, x, weight, y, options}));
}

std::size_t conv2d_workspace_bytes(const Device& device, ConvDirection direction, const Tensor& x, const Tensor& weight,
                                   const Tensor& y, const ConvOptions& options) {
  Context& context = context_of(device);
  const ConvJob job(context, problem_in_question(context, {direction, x, weight, y, options}));
  return job.workspace_bytes(context.router().schedule({job, options.schedule, any_workspace}));
}

TunedConv tune_conv2d(const Device& device, ConvDirection direction, const Tensor& x, const Tensor& weight,
                      const Tensor& y, const ConvOptions& options, const TuneOptions& tuning) {
  check_options(tuning);
  const Deadline deadline(tuning.budget_seconds);
  Context& context = context_of(device);
  const CountedJob only{
      std::make_shared<ConvJob>(context, problem_in_question(context, {direction, x, weight, y, options}))};
  const TunedCalls tuned = tune_for_caller(context, {&only, 1}, tuning, deadline);
  return {tuned.first.winner, tuned.first.winner_seconds, tuned.from_store, tuned.cut_short, tuned.report};
}

}  // namespace samebit
