#pragma once

#include <memory>

#include "ops/attention_class.hpp"
#include "ops/attention_kernels.hpp"
#include "ops/job.hpp"
#include "ops/routes.hpp"

namespace samebit {

class AttentionJob final : public JobOf<AttentionKernels> {
 public:
  using JobOf::JobOf;
  AttentionJob(Context& context, const AttentionProblem& problem);

  /// Problems that differ in the rest alone are few.
  static std::uint64_t hash(const AttentionProblem& problem) {
    const AttentionShape& shape = problem.shape;
    return mixed(shape.batch | shape.tokens << 32, shape.queries | shape.capacity() << 32,
                 shape.heads | shape.back << 32);
  }

  [[nodiscard]] std::string_view op() const override { return "attention"; }
  [[nodiscard]] std::string tuning_class() const override { return attention_tuning_class(problem()); }
  [[nodiscard]] Size size() const override { return {"keys", problem().shape.capacity()}; }
  [[nodiscard]] Arithmetic arithmetic() const override { return problem().arithmetic; }

  /// Each group, size of page and set of options has kernels of its own.
  [[nodiscard]] bool has_only_tested_kernels() const override { return false; }
  [[nodiscard]] std::unique_ptr<Subject> subject() const override;
  [[nodiscard]] std::optional<Fault> fault_in_corner(const std::string& schedule) const override;
  [[nodiscard]] Timer timer(const std::string& schedule) const override;
  [[nodiscard]] Check check(const Progress& progress) const override;
};

extern template class Routes<AttentionJob>;

/// A context's part for attention.
struct AttentionDispatch {
  explicit AttentionDispatch(Context& context);

  std::unique_ptr<AttentionKernels> kernels;
  Routes<AttentionJob> routes;
};

}  // namespace samebit
