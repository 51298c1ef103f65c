#include "ops/row_testbed.hpp"

#include <algorithm>

#include "ops/context.hpp"
#include "ops/judging.hpp"

namespace samebit {

RowScratch scratch_for(const RowJob& job, const RowProblem& problem, std::span<const std::string> schedules) {
  return {job.context().backend(), problem, job.kernels().largest_workspace(problem, schedules)};
}

RowProblem RowTestbed::corner_for(const RowJob& job, std::span<const std::string> schedules) {
  const RowProblem corner = corner_of(job.problem(), 4 * row_chunk);
  const auto runs = [&](const std::string& schedule) { return job.kernels().refusal(corner, schedule).empty(); };
  return std::ranges::all_of(schedules, runs) ? corner
                                              : with_rows(job.problem(), std::min<std::int64_t>(job.size().value, 6));
}

double RowTestbed::bytes_for(const RowJob& job, const std::string& schedule) {
  double bytes = 0;
  for (const RowProblem& problem : {job.problem(), corner_for(job, {&schedule, 1})}) {
    // The judge holds two copies of the outputs.
    bytes += RowScratch::bytes_for(problem) + 2 * RowScratch::bytes_for(problem, /*only_outputs=*/true) +
             static_cast<double>(job.kernels().workspace_bytes(problem, schedule));
  }
  return bytes;
}

RowTestbed::RowTestbed(const RowJob& job, std::span<const std::string> schedules, std::int64_t reference_elements,
                       const Deadline& deadline)
    : kernels_(job.kernels()),
      ordinary_(scratch_for(job, job.problem(), schedules)),
      extreme_(scratch_for(job, corner_for(job, schedules), schedules)),
      ordinary_judge_(ordinary_, reference_elements),
      extreme_judge_(extreme_, max_extent) {
  if (deadline.passed() || !ordinary_.randomise(deadline))
    throw NoTime{"the budget ran out before anything could be timed"};
  extreme_.fill_extreme();
}

Stopwatch RowTestbed::stopwatch(const std::string& schedule, int launches) {
  return ordinary_.stopwatch(kernels_.load(ordinary_.problem(), schedule), launches);
}

std::optional<Fault> RowTestbed::fault(const std::string& schedule) {
  const LoadedRowKernel kernel = kernels_.load(ordinary_.problem(), schedule);
  return fault_in_trials<RowJudge>(
      schedule, {{"", &ordinary_judge_}, {"extreme", &extreme_judge_}}, [&](RowJudge& judge) {
        const RowScratch& scratch = &judge == &ordinary_judge_ ? ordinary_ : extreme_;
        return judge.fault(schedule, kernel, kernels_.workspace_bytes(scratch.problem(), schedule));
      });
}

}  // namespace samebit
