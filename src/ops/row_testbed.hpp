#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ops/row_job.hpp"
#include "ops/row_judge.hpp"

namespace samebit {

/// A problem on ordinary inputs, and a corner of it on extreme ones. The same kernel runs both, since extents are
/// run-time values.
class RowTestbed final : public Testbed {
 public:
  /// All that it holds for this schedule, on the device and the host.
  static double bytes_for(const RowJob& job, const std::string& schedule);
  /// The problem of the second trial: one that all the schedules can run.
  static RowProblem corner_for(const RowJob& job, std::span<const std::string> schedules);

  /// See `RowJudge` for `reference_elements`. Throws `NoTime` if the deadline passes while it fills the inputs.
  RowTestbed(const RowJob& job, std::span<const std::string> schedules, std::int64_t reference_elements,
             const Deadline& deadline);

  Stopwatch stopwatch(const std::string& schedule, int launches) override;
  std::optional<Fault> fault(const std::string& schedule) override;

  // Of the whole problem.
  [[nodiscard]] const RowScratch& scratch() const { return ordinary_; }
  [[nodiscard]] const RowJudge& judge() const { return ordinary_judge_; }

 private:
  RowKernels& kernels_;
  RowScratch ordinary_, extreme_;
  RowJudge ordinary_judge_, extreme_judge_;
};

/// With a workspace that is large enough for each of the schedules.
RowScratch scratch_for(const RowJob& job, const RowProblem& problem, std::span<const std::string> schedules);

}  // namespace samebit
