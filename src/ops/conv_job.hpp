#pragma once

#include <memory>
#include <span>

#include "ops/conv_class.hpp"
#include "ops/conv_kernels.hpp"
#include "ops/job.hpp"
#include "ops/routes.hpp"

namespace samebit {

class ConvJob final : public JobOf<ConvKernels> {
 public:
  using JobOf::JobOf;
  ConvJob(Context& context, const ConvProblem& problem);

  /// Problems that differ in the rest alone are few.
  static std::uint64_t hash(const ConvProblem& problem) {
    const ConvShape& shape = problem.shape;
    return mixed(shape.images | shape.channels << 32, shape.height.input | shape.width.input << 32,
                 shape.filters | shape.taps() << 32, shape.height.stride << 8 | static_cast<int>(problem.direction));
  }

  [[nodiscard]] std::string_view op() const override { return name_of(problem().direction); }
  [[nodiscard]] std::string tuning_class() const override { return conv_tuning_class(problem()); }
  [[nodiscard]] Size size() const override { return {"n", problem().shape.images}; }
  [[nodiscard]] Arithmetic arithmetic() const override { return problem().arithmetic; }
  [[nodiscard]] std::optional<MatmulProblem> product() const override;

  /// Each shape has kernels of its own.
  [[nodiscard]] bool has_only_tested_kernels() const override { return false; }
  [[nodiscard]] std::unique_ptr<Subject> subject() const override;
  [[nodiscard]] std::optional<Fault> fault_in_corner(const std::string& schedule) const override;
  [[nodiscard]] Timer timer(const std::string& schedule) const override;
  [[nodiscard]] Check check(const Progress& progress) const override;

  /// Throws if private tensors for these schedules would be too large for `check` and `bench`.
  void require_within_limit(std::span<const std::string> schedules) const;
};

extern template class Routes<ConvJob>;

/// A context's part for convolution.
struct ConvDispatch {
  explicit ConvDispatch(Context& context);

  std::unique_ptr<ConvKernels> kernels;
  Routes<ConvJob> routes;
};

}  // namespace samebit
