#include "ops/conv_testbed.hpp"

#include <algorithm>

#include "ops/context.hpp"
#include "ops/judging.hpp"

namespace samebit {

ConvScratch scratch_for(const ConvJob& job, const ConvProblem& problem, std::span<const std::string> schedules,
                        ConvScratch::Weights weights) {
  return {job.context().backend(), problem, job.kernels().largest_workspace(problem, schedules), weights};
}

// A weight gradient's sums cancel between two images.
ConvProblem ConvTestbed::corner_for(const ConvJob& job, std::span<const std::string> schedules) {
  const ConvProblem corner = with_images(job.problem(), std::min<std::int64_t>(job.size().value, 2));
  const auto runs = [&](const std::string& schedule) { return job.kernels().refusal(corner, schedule).empty(); };
  return std::ranges::all_of(schedules, runs) ? corner : job.problem();
}

double ConvTestbed::bytes_for(const ConvJob& job, const std::string& schedule, ConvScratch::Weights weights) {
  const auto trial_bytes = [&](const ConvProblem& problem, ConvScratch::Weights kept) {
    return ConvScratch::bytes_for(job.context().backend(), problem, kept) + ConvJudge::host_bytes(problem) +
           static_cast<double>(job.kernels().workspace_bytes(problem, schedule));
  };
  return trial_bytes(job.problem(), weights) + trial_bytes(corner_for(job, {&schedule, 1}), ConvScratch::Weights::warm);
}

ConvTestbed::ConvTestbed(const ConvJob& job, std::span<const std::string> schedules, ConvScratch::Weights weights,
                         std::int64_t reference_products, const Deadline& deadline)
    : kernels_(job.kernels()),
      ordinary_(scratch_for(job, job.problem(), schedules, weights)),
      extreme_(scratch_for(job, corner_for(job, schedules), schedules)),
      ordinary_judge_(ordinary_, reference_products),
      extreme_judge_(extreme_, reference_products) {
  if (deadline.passed() || !ordinary_.randomise(deadline))
    throw NoTime{"the budget ran out before anything could be timed"};
  extreme_.fill_extreme();
}

Stopwatch ConvTestbed::stopwatch(const std::string& schedule, int launches) {
  return ordinary_.stopwatch(kernels_.load(ordinary_.problem(), schedule), launches);
}

std::optional<Fault> ConvTestbed::fault(const std::string& schedule) {
  const ConvKernel kernel = kernels_.load(ordinary_.problem(), schedule);
  const auto find_fault = [&](ConvJudge& judge) {
    return judge.fault(schedule, kernel, kernels_.workspace_bytes(judge.scratch().problem(), schedule));
  };
  return fault_in_trials<ConvJudge>(schedule, {{"", &ordinary_judge_}, {"extreme", &extreme_judge_}}, find_fault);
}

}  // namespace samebit
