#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "contract/matmul.hpp"
#include "device/backend.hpp"
#include "ops/check.hpp"
#include "ops/kernels.hpp"
#include "tune/progress.hpp"
#include "tune/subject.hpp"

namespace samebit {

class Context;

/// One problem of any op on one device: all that routing, tuning and the commands know of it. Warm calls make none.
class Job {
 public:
  /// The extent that goes by buckets in a class.
  struct Size {
    std::string_view name;
    std::int64_t value;
  };
  /// Makes a stopwatch for so many launches, on memory that lasts as long as this function.
  using Timer = std::function<Stopwatch(int launches)>;

  explicit Job(Context& context) : context_(context) {}
  virtual ~Job() = default;

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] virtual std::string_view op() const = 0;
  /// The problems that share a winner.
  [[nodiscard]] virtual std::string tuning_class() const = 0;
  [[nodiscard]] virtual Size size() const = 0;
  /// What the device must have earned by its probe.
  [[nodiscard]] virtual Arithmetic arithmetic() const = 0;
  /// The product whose instructions the device's profile should have rates for, if any.
  [[nodiscard]] virtual std::optional<MatmulProblem> product() const { return std::nullopt; }
  /// Whether the tests run each of the op's kernels on Hopper, so that a default need not be qualified there.
  [[nodiscard]] virtual bool has_only_tested_kernels() const { return true; }
  /// What a call with this much workspace runs if the store has no record.
  [[nodiscard]] virtual std::string untuned_schedule(std::size_t workspace) const = 0;

  // As in `Kernels`.
  [[nodiscard]] virtual std::vector<std::string> schedules() const = 0;
  [[nodiscard]] virtual std::string default_schedule() const = 0;
  [[nodiscard]] virtual std::string refusal(std::string_view schedule) const = 0;
  [[nodiscard]] virtual std::size_t workspace_bytes(std::string_view schedule) const = 0;
  [[nodiscard]] virtual Work work(std::string_view schedule) const = 0;
  [[nodiscard]] virtual std::string source_hash(const std::string& schedule) const = 0;
  [[nodiscard]] virtual Identity identity(const std::string& schedule, bool build) const = 0;
  /// Loads the schedule, and keeps nothing.
  virtual void build(const std::string& schedule, const GiveUp& give_up) const = 0;

  // These work on private memory.
  [[nodiscard]] virtual std::unique_ptr<Subject> subject() const = 0;
  /// What is wrong with the schedule's kernel on a small corner of the problem. It is brief enough for a first call.
  [[nodiscard]] virtual std::optional<Fault> fault_in_corner(const std::string& schedule) const = 0;
  /// On random inputs, with any weights out of the cache. Throws if they would be too large.
  [[nodiscard]] virtual Timer timer(const std::string& schedule) const = 0;
  /// Runs every schedule on the same random inputs, then some of the rows at other batch sizes and positions.
  [[nodiscard]] virtual Check check(const Progress& progress) const = 0;

 private:
  Context& context_;
};

/// The part of a job that its op's `Kernels` answer.
template <class OpKernels>
class JobOf : public Job {
 public:
  using Problem = typename OpKernels::Problem;
  using Kernel = typename OpKernels::Kernel;

  JobOf(Context& context, OpKernels& kernels, const Problem& problem)
      : Job(context), kernels_(kernels), problem_(problem) {}

  [[nodiscard]] OpKernels& kernels() const { return kernels_; }
  [[nodiscard]] const Problem& problem() const { return problem_; }

  [[nodiscard]] std::vector<std::string> schedules() const final { return kernels_.schedules(problem_); }
  [[nodiscard]] std::string default_schedule() const final { return kernels_.default_schedule(problem_); }
  [[nodiscard]] std::string untuned_schedule(std::size_t workspace) const final {
    const std::string preferred = kernels_.default_with_workspace(problem_);
    return workspace_bytes(preferred) <= workspace ? preferred : default_schedule();
  }
  [[nodiscard]] std::string refusal(std::string_view schedule) const final {
    return kernels_.refusal(problem_, schedule);
  }
  [[nodiscard]] std::size_t workspace_bytes(std::string_view schedule) const final {
    return kernels_.workspace_bytes(problem_, schedule);
  }
  [[nodiscard]] Work work(std::string_view schedule) const final { return kernels_.work(problem_, schedule); }
  [[nodiscard]] std::string source_hash(const std::string& schedule) const final {
    return kernels_.source_hash(problem_, schedule);
  }
  [[nodiscard]] Identity identity(const std::string& schedule, bool build) const final {
    return kernels_.identity(problem_, schedule, build);
  }
  void build(const std::string& schedule, const GiveUp& give_up) const final {
    kernels_.load(problem_, schedule, give_up);
  }

 private:
  OpKernels& kernels_;
  Problem problem_;
};

}  // namespace samebit
