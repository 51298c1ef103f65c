#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ops/conv_job.hpp"
#include "ops/conv_judge.hpp"

namespace samebit {

/// A problem on ordinary inputs, and a corner of it on extreme ones. The same kernel must run both, so the corner
/// differs in its number of images alone.
class ConvTestbed final : public Testbed {
 public:
  /// All that it holds for this schedule, on the device and the host.
  static double bytes_for(const ConvJob& job, const std::string& schedule, ConvScratch::Weights weights);
  /// The problem of the second trial: one that all the schedules can run.
  static ConvProblem corner_for(const ConvJob& job, std::span<const std::string> schedules);

  /// See `ConvJudge` for `reference_products`. Throws `NoTime` if the deadline passes while it fills the inputs.
  ConvTestbed(const ConvJob& job, std::span<const std::string> schedules, ConvScratch::Weights weights,
              std::int64_t reference_products, const Deadline& deadline);

  Stopwatch stopwatch(const std::string& schedule, int launches) override;
  std::optional<Fault> fault(const std::string& schedule) override;

  /// Of the whole problem.
  [[nodiscard]] const ConvJudge& judge() const { return ordinary_judge_; }

 private:
  ConvKernels& kernels_;
  ConvScratch ordinary_, extreme_;
  ConvJudge ordinary_judge_, extreme_judge_;
};

/// With a workspace that is large enough for each of the schedules.
ConvScratch scratch_for(const ConvJob& job, const ConvProblem& problem, std::span<const std::string> schedules,
                        ConvScratch::Weights weights = ConvScratch::Weights::warm);

}  // namespace samebit
