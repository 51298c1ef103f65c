#include "ops/row_dispatch.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ops/class_text.hpp"
#include "ops/observation.hpp"
#include "ops/row_description.hpp"
#include "ops/row_job.hpp"
#include "ops/row_scratch.hpp"
#include "ops/tuning.hpp"
#include "tune/options.hpp"

namespace samebit {
namespace {

/// Marks the tensors in host memory. Throws if the device cannot reach one, or the workspace.
void locate(Context& context, const RowArguments& arguments, const RowOptions& options, RowProblem& problem) {
  const std::span<const RowTensorInfo> tensors = info_of(arguments.op).tensors;
  std::array<const void*, max_tensors> addresses{};
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    const Tensor* tensor = arguments.tensors[tensors[id].slot];
    if (tensor != nullptr && !is_empty(*tensor)) addresses.at(id) = tensor->data();
  }
  addresses.at(tensors.size()) = options.workspace.empty() ? nullptr : options.workspace.data();
  const unsigned on_host = context.backend().locate(std::span(addresses).first(tensors.size() + 1), options.stream);
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    if (auto& layout = problem.tensors[tensors[id].slot]) layout->on_host = (on_host >> id & 1U) != 0;
  }
}

}  // namespace

void run_row_op(Context& context, const RowArguments& arguments, const RowOptions& options) {
  // The deadline of a first use covers the probe too. Other modes spare warm calls the clock.
  const auto start = context.mode() == Mode::first_use ? std::optional(steady_seconds()) : std::nullopt;
  const RowPlan plan(arguments);
  if (plan.call_count() == 0) {
    return launch_call(
        context, options.stream, [&] { return describe_row_op(arguments, nullptr); }, [] {});
  }
  check_row_memory(arguments, options.workspace);
  require_row_arithmetic(context, arguments.op);
  Routes<RowJob>::Request request{plan.problem(), options.schedule, options.workspace.size()};
  locate(context, arguments, options, request.problem);
  const auto kernel = context.rows().routes.kernel(request, options.stream, start);
  launch_call(
      context, options.stream, [&] { return describe_row_op(arguments, &request.problem); },
      [&] {
        plan.for_each_call([&](const RowCall& call) { (*kernel)(call, options.workspace.data(), options.stream); });
      });
}

struct RowQuery::State {
  struct Noted {
    RowProblem problem;
    std::string lock;
    double count;
  };

  void note(const RowArguments& arguments, const RowOptions& options) {
    const RowPlan plan(arguments);
    if (plan.call_count() == 0) return;
    RowProblem problem = plan.problem();
    try {
      locate(context, arguments, options, problem);
    } catch (const Error& error) {
      // An address that the device cannot reach stands for its alignment only.
      if (error.kind() != ErrorKind::bad_input) throw;
    }
    calls.push_back({problem, options.schedule, static_cast<double>(plan.call_count())});
  }

  TunedRows tune(const TuneOptions& tuning, bool with_fewer_rows) {
    check_options(tuning);
    const Deadline deadline(tuning.budget_seconds);
    if (calls.empty()) return {.from_store = true};
    require_row_arithmetic(context, calls.back().problem.op);
    std::vector<CountedJob> workload;
    // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile libstdc++'s views.
    for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
      const auto job = std::make_shared<RowJob>(context, call->problem);
      workload.push_back({job, call->count});
      if (!with_fewer_rows) continue;
      for (const std::int64_t rows : batch_ladder(job->size().value)) {
        if (rows < job->size().value)
          workload.push_back({std::make_shared<RowJob>(context, with_rows(call->problem, rows)), call->count});
      }
    }
    const TunedCalls tuned = tune_for_caller(context, workload, tuning, deadline);
    return {tuned.first.winner, tuned.first.winner_seconds, tuned.from_store, tuned.cut_short, tuned.report};
  }

  Context& context;
  std::vector<Noted> calls;
};

RowQuery::RowQuery(const Device& device) : state_(std::make_unique<State>(State{context_of(device)})) {}
RowQuery::~RowQuery() = default;

std::vector<std::string> RowQuery::schedules() const {
  if (state_->calls.empty()) return {};
  return state_->context.rows().routes.schedules(state_->calls.back().problem);
}

std::string RowQuery::winner() const {
  return state_->calls.empty() ? "" : state_->context.rows().routes.winner(state_->calls.back().problem);
}

std::size_t RowQuery::workspace_bytes() const {
  const RowDispatch& rows = state_->context.rows();
  std::size_t most = 0;
  for (const State::Noted& call : state_->calls) {
    const std::string schedule = rows.routes.schedule({call.problem, call.lock, any_workspace});
    most = std::max(most, rows.kernels->workspace_bytes(call.problem, schedule));
  }
  return most;
}

TunedRows RowQuery::tune(const TuneOptions& tuning) { return state_->tune(tuning, /*with_fewer_rows=*/false); }
TunedRows RowQuery::tune_up_to(const TuneOptions& tuning) { return state_->tune(tuning, /*with_fewer_rows=*/true); }

void RowDestination::take(const RowArguments& arguments, const RowOptions& options) const {
  query_ != nullptr ? query_->state_->note(arguments, options) : run_row_op(context_of(*device_), arguments, options);
}

void submit(const RowDestination& on, const RowArguments& arguments, const RowOptions& options) {
  on.take(arguments, options);
}

}  // namespace samebit
