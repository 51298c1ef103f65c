#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "ops/context.hpp"
#include "ops/job.hpp"
#include "tune/tuner.hpp"

// Tuning and timing for any op. All of it runs on private memory with random inputs.
namespace samebit {

struct CountedJob {
  std::shared_ptr<const Job> job;
  double count = 1;  ///< Calls in one pass through the workload.
};

/// Searches what the store has not settled, and stores the winners for later calls. It provides `setup.calibrate`.
/// Waiting for another thread's search counts towards the budget. A frozen context gives stored answers, or throws.
TuneReport tune_jobs(Context& context, std::span<const CountedJob> workload, const TuneOptions& options,
                     TuneSetup setup = {});

/// What the public API says of a search.
struct TunedCalls {
  TuneResult first;  ///< Of the first job's class.
  bool from_store = true;
  std::string cut_short;
  std::string report;
};

/// `tune_jobs` for a public call that has had the deadline since it began. It warns, and throws if a class fails.
TunedCalls tune_for_caller(Context& context, std::span<const CountedJob> workload, TuneOptions options,
                           const Deadline& deadline);

/// What a call that began at `start` does about a class with no current record: it tunes on first use, and otherwise
/// qualifies the stored winner. The caller holds the timing mutex. Failures only warn.
void search_for_call(const Job& job, double start);

struct Timing {
  std::string schedule;
  double seconds = 0;  ///< The median for one launch.
};

/// Times `schedule`; with none, what a call with a workspace would run now. It stops taking samples after
/// `budget_seconds`, but takes one at least.
Timing time_job(const Job& job, std::string_view schedule = {}, double budget_seconds = 1);

}  // namespace samebit
