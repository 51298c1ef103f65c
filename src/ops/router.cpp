#include "ops/router.hpp"

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "base/warn.hpp"
#include "ops/context.hpp"
#include "ops/tuning.hpp"
#include "ops/without_workspace.hpp"

namespace samebit {
namespace {

using Request = Router::Request;

void check_lock(const Request& request) {
  const Job& job = request.job;
  if (const std::string why = job.refusal(request.lock); !why.empty()) {
    fail(ErrorKind::bad_input, "{}: schedule '{}' cannot run this call: {}; the default is {}", job.op(), request.lock,
         why, job.default_schedule());
  }
  if (const std::size_t needed = job.workspace_bytes(request.lock); needed > request.workspace_bytes) {
    fail(ErrorKind::bad_input, "{}: schedule '{}' needs a workspace of {} bytes and was given {}; {} needs none",
         job.op(), request.lock, needed, request.workspace_bytes, job.default_schedule());
  }
}

bool can_run(const Request& request, const std::string& schedule) {
  return request.job.refusal(schedule).empty() && request.job.workspace_bytes(schedule) <= request.workspace_bytes;
}

// The default varies with the rows inside a bucket. The record's is the one whose binary is kept.
std::string choice_from(const Request& request, const std::optional<Record>& record) {
  if (record && can_run(request, record->winner)) return record->winner;
  if (record && can_run(request, record->default_schedule)) return record->default_schedule;
  return record ? request.job.default_schedule() : request.job.untuned_schedule(request.workspace_bytes);
}

}  // namespace

std::string Router::winner(const Job& job) const {
  const std::string tuning_class = job.tuning_class();
  const std::optional<Record> record =
      context_.mode() == Mode::frozen ? usable_record(job, tuning_class) : context_.store().find(tuning_class);
  return record && job.refusal(record->winner).empty() ? record->winner : "";
}

std::vector<std::string> Router::schedules(const Job& job) const {
  std::vector<std::string> names = job.schedules();
  const std::string stored = winner(job);
  if (!stored.empty() && std::ranges::find(names, stored) == names.end()) names.push_back(stored);
  return names;
}

std::string Router::schedule(const Request& request) const {
  if (!request.lock.empty()) {
    check_lock(request);
    return std::string(request.lock);
  }
  const std::optional<Record> record =
      context_.mode() == Mode::frozen ? frozen_record(request.job) : context_.store().find(request.job.tuning_class());
  return choice_from(request, for_workspace(request, record));
}

bool Router::is_current(const Job& job, const std::optional<Record>& record) const try {
  return record && record->toolchain == context_.store().toolchain() &&
         record->source == job.source_hash(record->winner);
} catch (const Error&) {
  return false;
}

// Another toolchain's record will do if its binary is there, as that is the very code that was qualified.
std::string Router::frozen_obstacle(const Job& job, const Record& record) const try {
  const bool compiles = context_.backend().compiles();
  if (!compiles && record.toolchain != context_.store().toolchain()) {
    return fmt::format("its record was qualified with {}, and this device has {}", record.toolchain,
                       context_.store().toolchain());
  }
  if (record.source != job.source_hash(record.winner)) {
    return "its record was made by a version of samebit with other kernels";
  }
  if (compiles && !context_.store().binaries().find(record.source, record.toolchain)) {
    return fmt::format("the binary of its winner, {}, is missing or damaged", record.winner);
  }
  return "";
} catch (const Error& error) {
  return fmt::format("its winner cannot be built ({})", error.what());
}

std::optional<Record> Router::usable_record(const Job& job, const std::string& tuning_class) const {
  if (context_.mode() != Mode::frozen) {
    std::optional<Record> record = context_.store().find(tuning_class);
    return is_current(job, record) ? record : std::nullopt;
  }
  for (Record& record : context_.store().find_all(tuning_class)) {
    if (frozen_obstacle(job, record).empty()) return std::move(record);
  }
  return std::nullopt;
}

std::optional<Record> Router::for_workspace(const Request& request, std::optional<Record> record) const {
  if (!record || can_run(request, record->winner)) return record;
  std::optional<Record> plain = usable_record(request.job, class_without_workspace(request.job));
  return plain ? plain : record;
}

Record Router::frozen_record(const Job& job) const {
  const std::string tuning_class = job.tuning_class();
  if (std::optional<Record> usable = usable_record(job, tuning_class)) return *std::move(usable);
  const std::optional<Record> record = context_.store().find(tuning_class);
  fail(ErrorKind::unsupported,
       "{}: {} is frozen, and the store {} cannot serve {}={} of the class '{}': {}; tune it in another mode on the "
       "same model ({}), then bring the result with `samebit cache export` and `import`",
       job.op(), context_.name(), context_.store().root().string(), job.size().name, job.size().value, tuning_class,
       record ? frozen_obstacle(job, *record) : "it has no record", context_.backend().info().model);
}

// Waiting for another search would spend this call's deadline and gain nothing, so a later call searches instead.
bool Router::must_put_off(Stream stream) const {
  return context_.timing_mutex().is_locked() || context_.backend().is_capturing(stream);
}

bool Router::route(const Request& request, Stream stream, double start, const Load& load) {
  const Job& job = request.job;
  if (!request.lock.empty()) {
    load_unless_barred(job, schedule(request), load);
    return true;
  }
  if (context_.mode() == Mode::frozen) {
    const Record whole = frozen_record(job);
    const Record record = for_workspace(request, whole).value_or(whole);
    load(choice_from(request, record), &record.toolchain);
    return true;
  }

  // Asked before the store is read, since a search stores its record before it counts as done.
  const std::string tuning_class = job.tuning_class();
  const bool searched = was_searched(tuning_class);
  const std::optional<Record> record = context_.store().find(tuning_class);
  const bool tunes = context_.mode() == Mode::first_use;
  if (const bool current = is_current(job, record); current || searched || (!record && !tunes)) {
    load_from(request, current ? record : std::nullopt, load);
    return true;
  }

  // The call needs the default however the search ends, and must not hold up other searches while it compiles.
  if (tunes) job.build(job.default_schedule(), {});
  std::unique_lock turn(context_.timing_mutex(), std::defer_lock);
  if (must_put_off(stream) || !turn.try_lock()) {
    load_from(request, std::nullopt, load);
    return false;
  }
  search_once(job, tuning_class, start);
  turn.unlock();
  load_from(request, usable_record(job, tuning_class), load);
  return true;
}

void Router::load_from(const Request& request, const std::optional<Record>& record, const Load& load) {
  const Job& job = request.job;
  const std::string chosen = choice_from(request, for_workspace(request, record));
  try {
    if (!record) qualify_on_unseen_device(job, chosen);
    load_unless_barred(job, chosen, load);
  } catch (const Error& error) {
    // A record must not break a call that would work without it, and the default gives the same bits.
    const std::string fallback = job.default_schedule();
    if (chosen == fallback) throw;
    qualify_on_unseen_device(job, fallback);
    load_unless_barred(job, fallback, load);
    warn_once(fmt::format("the default runs in place of the stored schedule {}: {}", chosen, error.what()));
  }
}

// The probe ran another kernel. Only on Hopper, through CUDA, is each release's every kernel tested.
void Router::qualify_on_unseen_device(const Job& job, const std::string& schedule) {
  const Backend& backend = context_.backend();
  if (!backend.compiles() || (backend.target()->name == "sm_90a" && job.has_only_tested_kernels())) return;
  const std::string source = job.source_hash(schedule);
  {
    const std::shared_lock lock(mutex_);
    if (qualified_.contains(source) || barred_.contains({job.tuning_class(), schedule})) return;
  }
  const std::optional<Fault> fault = job.fault_in_corner(schedule);
  const std::lock_guard lock(mutex_);
  if (fault) {
    barred_[{job.tuning_class(), schedule}] = fault->detail;
  } else {
    qualified_.insert(source);
  }
}

void Router::load_unless_barred(const Job& job, const std::string& schedule, const Load& load) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = barred_.find({job.tuning_class(), schedule}); found != barred_.end()) {
      fail(ErrorKind::device,
           "{}: schedule {} gave wrong bits on {} ({}); `samebit check` shows which schedules are sound, and "
           "`samebit tune` stores one",
           job.op(), schedule, context_.name(), found->second);
    }
  }
  load(schedule, nullptr);
}

void Router::bar_wrong_schedules(const Job& job, const TuneResult& result) {
  const std::lock_guard lock(mutex_);
  for (const CandidateResult& candidate : result.candidates) {
    if (candidate.verdict == Verdict::wrong_output) barred_[{job.tuning_class(), candidate.name}] = candidate.detail;
  }
}

bool Router::was_searched(const std::string& tuning_class) {
  const std::shared_lock lock(mutex_);
  return searched_.contains(tuning_class);
}

// The caller holds the timing mutex, so no other thread is here.
void Router::search_once(const Job& job, const std::string& tuning_class, double start) {
  if (was_searched(tuning_class)) return;
  if (!usable_record(job, tuning_class)) search_for_call(job, start);
  // Other threads may have taken a route from the first of the class's two records.
  forget({tuning_class});
  const std::lock_guard lock(mutex_);
  searched_.insert(tuning_class);
}

void Router::forget(const std::set<std::string>& tuning_classes) {
  for (RouteMemory* memory : memories_) memory->drop(&tuning_classes);
}

void Router::forget() {
  for (RouteMemory* memory : memories_) memory->drop(nullptr);
}

}  // namespace samebit
