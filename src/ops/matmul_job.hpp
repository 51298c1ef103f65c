#pragma once

#include "ops/job.hpp"
#include "ops/matmul_class.hpp"
#include "ops/matmul_kernels.hpp"
#include "ops/routes.hpp"

namespace samebit {

class MatmulJob final : public JobOf<MatmulKernels> {
 public:
  MatmulJob(Context& context, const MatmulProblem& problem);

  /// Problems that differ in their layouts alone are rare.
  static std::uint64_t hash(const MatmulProblem& problem) {
    const int format = problem.packed ? 1 + static_cast<int>(*problem.packed) : 0;
    const int kind = 4 * format + (problem.norm ? 2 : 0) + (problem.arithmetic.int_dot ? 1 : 0);
    return mixed(problem.m | problem.n << 32, problem.k | problem.batch << 32, kind << 8 | problem.arithmetic.k_pieces);
  }

  [[nodiscard]] std::string_view op() const override { return "matmul"; }
  [[nodiscard]] std::string tuning_class() const override { return matmul_tuning_class(problem()); }
  [[nodiscard]] Size size() const override { return {"m", problem().m}; }
  [[nodiscard]] Arithmetic arithmetic() const override { return problem().arithmetic; }
  [[nodiscard]] std::optional<MatmulProblem> product() const override { return problem(); }

  [[nodiscard]] std::unique_ptr<Subject> subject() const override;
  [[nodiscard]] std::optional<Fault> fault_in_corner(const std::string& schedule) const override;
  [[nodiscard]] Timer timer(const std::string& schedule) const override;
  [[nodiscard]] Check check(const Progress& progress) const override;
};

extern template class Routes<MatmulJob>;
using MatmulRoutes = Routes<MatmulJob>;

}  // namespace samebit
