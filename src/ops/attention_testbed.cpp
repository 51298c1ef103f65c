#include "ops/attention_testbed.hpp"

#include <algorithm>

#include "ops/context.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

using Caches = AttentionScratch::Caches;

constexpr std::int64_t corner_queries = 19;
constexpr std::int64_t corner_reference_products = 1 << 21;

}  // namespace

AttentionScratch scratch_for(const AttentionJob& job, const AttentionProblem& problem,
                             std::span<const std::string> schedules, Caches caches) {
  return {job.context().backend(), problem, job.kernels().largest_workspace(problem, schedules), caches};
}

void require_within_limit(const AttentionJob& job, std::span<const std::string> schedules) {
  require_within_scratch_limit(job.op(),
                               AttentionScratch::bytes_for(job.context().backend(), job.problem(), Caches::warm) +
                                   static_cast<double>(job.kernels().largest_workspace(job.problem(), schedules)),
                               "use fewer sequences, queries or keys");
}

AttentionProblem AttentionTestbed::corner_for(const AttentionJob& job, std::span<const std::string> schedules) {
  const AttentionProblem& problem = job.problem();
  // A cropped cache reaches the end of a segment within two blocks. Some drivers refuse long loops.
  const std::int64_t past_a_block = attention_block + corner_queries;
  for (const std::int64_t slots :
       {past_a_block + (problem.has_kv_starts ? attention_block : attention_segment - attention_block), past_a_block}) {
    const AttentionProblem corner = corner_of(problem, corner_queries, slots);
    const auto runs = [&](const std::string& schedule) { return job.kernels().refusal(corner, schedule).empty(); };
    if (std::ranges::all_of(schedules, runs)) return corner;
  }
  return corner_of(problem, corner_queries, problem.shape.capacity());
}

double AttentionTestbed::bytes_for(const AttentionJob& job, const std::string& schedule) {
  double bytes = 0;
  for (const auto& [problem, caches] :
       {std::pair{job.problem(), Caches::cold}, {corner_for(job, {&schedule, 1}), Caches::warm}}) {
    // The judge holds two copies of the outputs.
    bytes += AttentionScratch::bytes_for(job.context().backend(), problem, caches) +
             2 * AttentionScratch::output_bytes(problem) +
             static_cast<double>(job.kernels().workspace_bytes(problem, schedule));
  }
  return bytes;
}

AttentionTestbed::AttentionTestbed(const AttentionJob& job, std::span<const std::string> schedules, Caches caches,
                                   std::int64_t reference_products, const Deadline& deadline)
    : kernels_(job.kernels()),
      ordinary_(scratch_for(job, job.problem(), schedules, caches)),
      extreme_(scratch_for(job, corner_for(job, schedules), schedules, Caches::warm)),
      ordinary_judge_(ordinary_, reference_products),
      extreme_judge_(extreme_, corner_reference_products) {
  if (deadline.passed() || !ordinary_.randomise(deadline))
    throw NoTime{"the budget ran out before anything could be timed"};
  extreme_.fill_extreme();
}

Stopwatch AttentionTestbed::stopwatch(const std::string& schedule, int launches) {
  return ordinary_.stopwatch(kernels_.load(ordinary_.problem(), schedule), launches,
                             AttentionScratch::Lengths::growing);
}

std::optional<Fault> AttentionTestbed::fault(const std::string& schedule) {
  const AttentionKernel kernel = kernels_.load(ordinary_.problem(), schedule);
  return fault_in_trials<AttentionJudge>(
      schedule, {{"", &ordinary_judge_}, {"extreme", &extreme_judge_}}, [&](AttentionJudge& judge) {
        return judge.fault(schedule, kernel, kernels_.workspace_bytes(judge.scratch().problem(), schedule));
      });
}

}  // namespace samebit
