#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ops/attention_job.hpp"
#include "ops/attention_judge.hpp"

namespace samebit {

/// A problem on ordinary inputs, and a corner of it on extreme ones. The same kernel runs both, since extents are
/// run-time values.
class AttentionTestbed final : public Testbed {
 public:
  /// All that a search's holds for this schedule, on the device and the host.
  static double bytes_for(const AttentionJob& job, const std::string& schedule);
  /// The problem of the second trial: one that all the schedules can run.
  static AttentionProblem corner_for(const AttentionJob& job, std::span<const std::string> schedules);

  /// See `AttentionJudge` for `reference_products`. Throws `NoTime` if the deadline passes while it fills the inputs.
  AttentionTestbed(const AttentionJob& job, std::span<const std::string> schedules, AttentionScratch::Caches caches,
                   std::int64_t reference_products, const Deadline& deadline);

  Stopwatch stopwatch(const std::string& schedule, int launches) override;
  std::optional<Fault> fault(const std::string& schedule) override;

  /// Of the whole problem.
  [[nodiscard]] const AttentionJudge& judge() const { return ordinary_judge_; }

 private:
  AttentionKernels& kernels_;
  AttentionScratch ordinary_, extreme_;
  AttentionJudge ordinary_judge_, extreme_judge_;
};

/// With a workspace that is large enough for each of the schedules.
AttentionScratch scratch_for(const AttentionJob& job, const AttentionProblem& problem,
                             std::span<const std::string> schedules, AttentionScratch::Caches caches);

/// Throws if that would be too large for `check` and `bench`.
void require_within_limit(const AttentionJob& job, std::span<const std::string> schedules);

}  // namespace samebit
