#include "ops/tuning.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/warn.hpp"
#include "ops/calibration.hpp"
#include "ops/without_workspace.hpp"
#include "tune/options.hpp"
#include "tune/report_json.hpp"
#include "tune/samples.hpp"

namespace samebit {
namespace {

/// Lists in the class's record the binaries that a frozen call needs, and sees that the store holds them. They have
/// mostly been built by now.
void keep_binaries(const Job& job, TuneResult& result, const Deadline& deadline) try {
  Context& context = job.context();
  Store& store = context.store();
  std::optional<Record> record = store.find(result.tuning_class);
  if (!context.backend().compiles() || !record || record->toolchain != store.toolchain() ||
      record->source != job.source_hash(record->winner)) {
    return;
  }
  const MatmulJob probe(context, probe_problem(job.arithmetic().contract, job.arithmetic().operands));
  std::vector<std::pair<const Job*, std::string>> needed{{&probe, probe.default_schedule()}, {&job, record->winner}};
  // It serves the calls that give no workspace.
  if (job.workspace_bytes(record->winner) > 0) {
    const bool needs_none = job.workspace_bytes(record->default_schedule) == 0;
    needed.emplace_back(&job, needs_none ? record->default_schedule : job.default_schedule());
  }

  std::set<std::string> sources;
  for (const auto& [each, schedule] : needed) sources.insert(each->source_hash(schedule));
  // The record comes first: a concurrent prune then either sees it, or has already removed what is restored below.
  if (std::exchange(record->binaries, sources) != sources) store.save(*record);
  for (const auto& [each, schedule] : needed) each->build(schedule, [&] { return deadline.passed(); });
} catch (const GaveUp&) {
  result.warnings.push_back(fmt::format(
      "time ran out before the binaries of {} were stored; tune again before running frozen", result.tuning_class));
} catch (const Error& error) {
  result.warnings.push_back(fmt::format("{} cannot run frozen: {}", result.tuning_class, error.what()));
}

/// Searches again for the calls that cannot run the winner for lack of a workspace. The kernels are built by now. The
/// cost and any trouble count as the class's own.
void search_without_workspace(const Job& job, TuneResult& result, TuneOptions options, const Deadline& deadline,
                              const Clock& clock) {
  Context& context = job.context();
  const bool has_winner =
      result.status == Status::stored || result.status == Status::searched || result.status == Status::cut_short;
  if (!has_winner || job.workspace_bytes(result.winner) == 0) return;
  options.budget_seconds = deadline.seconds_left();
  const Task task{subject_without_workspace(job)};
  TuneResult plain = std::move(tune({&task, 1}, context.store(), options, {.clock = clock}).classes.front());
  context.router().bar_wrong_schedules(job, plain);
  keep_binaries(job, plain, deadline);
  result.phases.add(plain.phases);
  result.warnings.insert(result.warnings.end(), plain.warnings.begin(), plain.warnings.end());
  if (result.status == Status::cut_short || plain.status == Status::stored) return;
  result.status = plain.detail.empty() ? Status::searched : Status::cut_short;
  if (!plain.detail.empty()) result.detail = "for calls without a workspace, " + plain.detail;
}

/// The caller holds the timing mutex, unless no time is left.
TuneReport search(Context& context, std::span<const CountedJob> workload, TuneOptions options, TuneSetup setup,
                  const Deadline& deadline) {
  std::vector<Task> tasks;
  std::vector<MatmulProblem> products;
  for (const auto& [job, count] : workload) {
    tasks.push_back({job->subject(), count});
    if (const std::optional<MatmulProblem> product = job->product()) products.push_back(*product);
  }
  setup.calibrate = [&](Profile& profile, const Deadline& share) {
    return calibrate(context.backend(), context.kernels(), products, profile, options.scratch_bytes, share);
  };
  const double budget_seconds = std::exchange(options.budget_seconds, deadline.seconds_left());
  TuneReport report = tune(tasks, context.store(), options, setup);
  report.options.budget_seconds = budget_seconds;

  const double searched_at = deadline.now();
  std::map<std::size_t, const Job*> largest;
  for (std::size_t task = 0; task < workload.size(); ++task) {
    const Job*& known = largest[report.class_of_task[task]];
    if (known == nullptr || workload[task].job->size().value > known->size().value) known = workload[task].job.get();
  }
  std::erase_if(largest, [&](const auto& entry) {
    const Status status = report.classes[entry.first].status;
    return status == Status::other_shard || status == Status::out_of_scope;
  });
  std::set<std::string> classes;
  for (const auto& [place, job] : largest) {
    classes.insert(report.classes[place].tuning_class);
    context.router().bar_wrong_schedules(*job, report.classes[place]);
    keep_binaries(*job, report.classes[place], deadline);
  }
  for (const auto& [place, job] : largest) {
    search_without_workspace(*job, report.classes[place], options, deadline, setup.clock);
    if (report.stop == Stop::finished && deadline.passed() && report.classes[place].status == Status::cut_short) {
      report.stop = deadline.stopped() ? Stop::interrupted : Stop::deadline;
    }
  }
  report.elapsed_seconds += deadline.now() - searched_at;
  // Even a winner from the store may be news: another process may have put it there.
  context.router().forget(classes);
  return report;
}

TuneReport frozen_answers(Context& context, std::span<const CountedJob> workload, const TuneOptions& options) {
  TuneReport report{.options = options};
  report.options.stop = nullptr;
  std::map<std::string, std::size_t> places;
  for (const auto& [job, count] : workload) {
    const Record record = context.router().frozen_record(*job);
    const auto [place, is_new] = places.try_emplace(record.tuning_class, places.size());
    if (is_new) {
      report.classes.push_back({.tuning_class = record.tuning_class,
                                .count = 0,
                                .work = job->work(job->default_schedule()),
                                .status = Status::stored,
                                .default_schedule = record.default_schedule,
                                .winner = record.winner,
                                .default_seconds = record.default_seconds,
                                .winner_seconds = record.winner_seconds});
    }
    report.classes[place->second].count += count;
    report.class_of_task.push_back(place->second);
  }
  return report;
}

TuneResult search_by_policy(const Job& job, double start) {
  Context& context = job.context();
  TuneOptions options = context.policy().first_use;
  options.budget_seconds = std::max(start + options.budget_seconds - steady_seconds(), 0.0);
  options.advise = false;  // Nobody would hear it.
  const Deadline deadline(options.budget_seconds, steady_seconds, options.stop);
  const std::unique_ptr<Subject> subject = job.subject();
  if (context.mode() == Mode::first_use && in_scope(subject->kind(), options.scope)) {
    const CountedJob only{{std::shared_ptr<const Job>(), &job}};  // Borrowed.
    return std::move(search(context, {&only, 1}, options, {}, deadline).classes.front());
  }
  const auto qualify = [&](Subject& stale) {
    if (!context.store().find(stale.tuning_class())) return TuneResult();
    options.budget_seconds = deadline.seconds_left();
    TuneResult result = requalify(stale, context.store(), options);
    context.router().bar_wrong_schedules(job, result);
    keep_binaries(job, result, deadline);
    return result;
  };
  TuneResult result = qualify(*subject);
  const TuneResult plain = qualify(*subject_without_workspace(job));
  result.warnings.insert(result.warnings.end(), plain.warnings.begin(), plain.warnings.end());
  return result;
}

/// Empty if nothing more is to be searched.
std::string why_unfinished(const TuneResult& result, std::string_view op) {
  if (result.status == Status::over_class_limit) return "max_classes was reached";
  if (result.status == Status::out_of_scope) return fmt::format("the scope leaves out {}", op);
  return result.detail;
}

}  // namespace

TuneReport tune_jobs(Context& context, std::span<const CountedJob> workload, const TuneOptions& options,
                     TuneSetup setup) {
  check_options(options);
  if (context.mode() == Mode::frozen) return frozen_answers(context, workload, options);
  const Deadline deadline(options.budget_seconds, setup.clock, options.stop);
  const std::unique_lock turn = context.timing_mutex().enter([&] { return deadline.passed(); });
  TuneReport report = search(context, workload, options, std::move(setup), deadline);
  for (TuneResult& result : report.classes) {
    if (!turn && !deadline.stopped() && result.status == Status::unreached) {
      result.detail = "the budget ran out while another thread was timing on the device";
    }
  }
  return report;
}

void search_for_call(const Job& job, double start) {
  std::string why;
  try {
    const TuneResult result = search_by_policy(job, start);
    for (const std::string& warning : result.warnings) warn_once(warning);
    // A search that the deadline cut short after it had stored a winner is the ordinary case.
    if (result.winner_seconds == 0) why = result.detail;
  } catch (const std::exception& error) {
    why = error.what();
  }
  if (!why.empty()) warn_once(fmt::format("the default schedule runs {}: {}", job.tuning_class(), why));
}

TunedCalls tune_for_caller(Context& context, std::span<const CountedJob> workload, TuneOptions options,
                           const Deadline& deadline) {
  // The device's probe may have compiled.
  const double budget_seconds = std::exchange(options.budget_seconds, deadline.seconds_left());
  TuneReport report = tune_jobs(context, workload, options);
  report.options.budget_seconds = budget_seconds;

  const DeviceInfo& info = context.backend().info();
  TunedCalls tuned{
      .first = report.classes.front(),
      .report = report_json(report, {.device = info.name, .device_model = info.model, .toolchain = info.toolchain})};
  for (const TuneResult& result : report.classes) {
    for (const std::string& warning : result.warnings) warn_once(warning);
    if (result.status == Status::failed) fail(ErrorKind::device, "tuning {}: {}", result.tuning_class, result.detail);
    tuned.from_store = tuned.from_store && result.status == Status::stored;
    const std::string why = why_unfinished(result, workload.front().job->op());
    if (tuned.cut_short.empty() && !why.empty()) {
      tuned.cut_short = &result == report.classes.data() ? why : fmt::format("{}: {}", result.tuning_class, why);
    }
  }
  return tuned;
}

Timing time_job(const Job& job, std::string_view schedule, double budget_seconds) {
  constexpr std::size_t max_samples = 15;
  Timing timing{job.context().router().schedule({job, schedule, any_workspace})};
  // Other threads need not wait for the compiler.
  job.build(timing.schedule, {});
  const std::lock_guard lock(job.context().timing_mutex());
  const Job::Timer timer = job.timer(timing.schedule);

  const Deadline deadline(budget_seconds);
  const double one_launch = warm_sample(timer(1));
  const int launches = launches_per_sample(one_launch, TuneOptions().sample_seconds);
  const Stopwatch stopwatch = timer(launches);
  std::vector<double> samples{launches == 1 ? one_launch : warm_sample(stopwatch)};
  while (samples.size() < max_samples && samples.back() < deadline.seconds_left()) samples.push_back(stopwatch());
  timing.seconds = median(samples) / launches;
  return timing;
}

}  // namespace samebit
