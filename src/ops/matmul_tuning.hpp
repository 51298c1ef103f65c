#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ops/tuning.hpp"

// The functions of ops/tuning.hpp for matmuls. `problem_of(context, spec)` makes a problem.
namespace samebit {

struct CountedMatmul {
  MatmulProblem problem;
  double count = 1;  ///< Calls in one pass through the workload.
};

inline std::vector<CountedJob> jobs_of(Context& context, std::span<const CountedMatmul> workload) {
  std::vector<CountedJob> jobs;
  jobs.reserve(workload.size());
  for (const auto& [problem, count] : workload) jobs.push_back({std::make_shared<MatmulJob>(context, problem), count});
  return jobs;
}

inline TuneReport tune_matmuls(Context& context, std::span<const CountedMatmul> workload, const TuneOptions& options) {
  return tune_jobs(context, jobs_of(context, workload), options);
}

inline TuneResult tune_matmul(Context& context, const MatmulProblem& problem, const TuneOptions& options = {}) {
  const CountedMatmul only{problem};
  return std::move(tune_matmuls(context, {&only, 1}, options).classes.front());
}

inline Timing time_matmul(Context& context, const MatmulProblem& problem, std::string_view schedule = {}) {
  return time_job(MatmulJob(context, problem), schedule);
}

}  // namespace samebit
