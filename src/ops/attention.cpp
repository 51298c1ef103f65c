#include "ops/attention.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "device/overlap.hpp"
#include "ops/attention_description.hpp"
#include "ops/attention_job.hpp"
#include "ops/observation.hpp"
#include "ops/tuning.hpp"
#include "tune/options.hpp"

namespace samebit {
namespace {

AttentionCall call_of(Context& context, const AttentionArguments& arguments) {
  AttentionCall call = plan_attention(arguments);
  call.arithmetic = allowed_arithmetic(context, attention_request(call.dtype, arguments.options.contract));
  return call;
}

/// What the call is routed by. A driver that limits loops may refuse a larger problem and yet run this one.
AttentionProblem routed_problem(Context& context, const AttentionCall& call) {
  const Target* target = context.backend().target();
  const AttentionProblem exact = problem_of(call);
  return target != nullptr && target->max_loop_tests > 0 ? exact : with_room_to_grow(exact);
}

/// Marks the tensors in host memory. Throws if the device cannot reach one, or the workspace.
void locate(Context& context, const AttentionArguments& arguments, AttentionProblem& problem) {
  const auto tensors = arguments.tensors();
  std::array<const void*, tensors.size() + 1> addresses{};
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    const Tensor* tensor = tensors.at(id).tensor;
    if (tensor != nullptr && !is_empty(*tensor)) addresses.at(id) = tensor->data();
  }
  const AttentionOptions& options = arguments.options;
  addresses.back() = options.workspace.empty() ? nullptr : options.workspace.data();
  const unsigned on_host = context.backend().locate(addresses, options.stream);
  problem.q.on_host = (on_host & 1U) != 0;
  problem.k.on_host = (on_host & 2U) != 0;
  problem.v.on_host = (on_host & 4U) != 0;
  problem.out.on_host = (on_host >> AttentionArguments::input_count & 1U) != 0;
}

/// For a question about a call, whose tensors need have no memory. Nothing if the call has no query.
std::optional<AttentionProblem> problem_in_question(Context& context, const AttentionArguments& arguments) {
  const AttentionCall call = call_of(context, arguments);
  if (is_empty(call.shape)) return std::nullopt;
  AttentionProblem problem = routed_problem(context, call);
  try {
    locate(context, arguments, problem);
  } catch (const Error& error) {
    // An address that the device cannot reach stands for its alignment only.
    if (error.kind() != ErrorKind::bad_input) throw;
  }
  return problem;
}

TunedAttention tune_call(Context& context, const AttentionArguments& arguments, const TuneOptions& tuning,
                         bool with_smaller_calls) {
  check_options(tuning);
  const Deadline deadline(tuning.budget_seconds);
  const std::optional<AttentionProblem> problem = problem_in_question(context, arguments);
  if (!problem) return {.from_store = true};
  std::vector<CountedJob> workload;
  for (const AttentionProblem& each : with_smaller_calls ? attention_ladder(*problem) : std::vector{*problem})
    workload.push_back({std::make_shared<AttentionJob>(context, each)});
  const TunedCalls tuned = tune_for_caller(context, workload, tuning, deadline);
  return {tuned.first.winner, tuned.first.winner_seconds, tuned.from_store, tuned.cut_short, tuned.report};
}

}  // namespace

void attention(Context& context, const AttentionArguments& arguments) {
  // The deadline of a first use covers the probe too. Other modes spare warm calls the clock.
  const bool tunes = context.mode() == Mode::first_use;
  const double start = tunes ? steady_seconds() : 0;
  const AttentionOptions& options = arguments.options;
  const AttentionCall call = call_of(context, arguments);
  Routes<AttentionJob>::Request request{routed_problem(context, call), options.schedule, options.workspace.size()};
  const auto describe = [&] { return describe_attention(context.backend(), arguments, call, request.problem); };
  if (!is_empty(arguments.out)) {
    check_attention_memory(arguments);
    locate(context, arguments, request.problem);
  }
  if (is_empty(call.shape)) return launch_call(context, options.stream, describe, [] {});
  const auto kernel =
      context.attention().routes.kernel(request, options.stream, tunes ? std::optional(start) : std::nullopt);
  launch_call(context, options.stream, describe, [&] { (*kernel)(call, options.workspace.data(), options.stream); });
}

void attention(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
               const AttentionOptions& options) {
  attention(context_of(device), {q, k, v, out, options});
}

std::vector<std::string> attention_schedules(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                                             const Tensor& out, const AttentionOptions& options) {
  Context& context = context_of(device);
  const std::optional<AttentionProblem> problem = problem_in_question(context, {q, k, v, out, options});
  return problem ? context.attention().routes.schedules(*problem) : std::vector<std::string>();
}

std::size_t attention_workspace_bytes(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                                      const Tensor& out, const AttentionOptions& options) {
  Context& context = context_of(device);
  const std::optional<AttentionProblem> problem = problem_in_question(context, {q, k, v, out, options});
  if (!problem) return 0;
  const AttentionDispatch& dispatch = context.attention();
  return dispatch.kernels->workspace_bytes(*problem,
                                           dispatch.routes.schedule({*problem, options.schedule, any_workspace}));
}

TunedAttention tune_attention(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                              const Tensor& out, const AttentionOptions& options, const TuneOptions& tuning) {
  return tune_call(context_of(device), {q, k, v, out, options}, tuning, /*with_smaller_calls=*/false);
}

TunedAttention tune_attention_up_to(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Tensor& out, const AttentionOptions& options, const TuneOptions& tuning) {
  return tune_call(context_of(device), {q, k, v, out, options}, tuning, /*with_smaller_calls=*/true);
}

}  // namespace samebit
