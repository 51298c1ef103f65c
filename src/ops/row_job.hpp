#pragma once

#include <memory>

#include "ops/job.hpp"
#include "ops/routes.hpp"
#include "ops/row_kernels.hpp"

namespace samebit {

/// What row ops compute with on every device.
inline constexpr Arithmetic row_arithmetic{Contract::fma_ftz};

class RowJob final : public JobOf<RowKernels> {
 public:
  using JobOf::JobOf;
  RowJob(Context& context, const RowProblem& problem);

  /// Problems that differ in their layouts alone are rare.
  static std::uint64_t hash(const RowProblem& problem) {
    const RowExtents& extents = problem.extents;
    return mixed(extents[RowAxis::rows] | extents[RowAxis::cols] << 32,
                 extents[RowAxis::table_rows] | extents[RowAxis::heads] << 32, static_cast<int>(problem.op));
  }

  [[nodiscard]] std::string_view op() const override { return info_of(problem().op).name; }
  [[nodiscard]] std::string tuning_class() const override { return row_tuning_class(problem()); }
  [[nodiscard]] Size size() const override;
  [[nodiscard]] Arithmetic arithmetic() const override { return row_arithmetic; }

  [[nodiscard]] std::unique_ptr<Subject> subject() const override;
  [[nodiscard]] std::optional<Fault> fault_in_corner(const std::string& schedule) const override;
  [[nodiscard]] Timer timer(const std::string& schedule) const override;
  [[nodiscard]] Check check(const Progress& progress) const override;
};

extern template class Routes<RowJob>;

/// A context's part for row ops.
struct RowDispatch {
  explicit RowDispatch(Context& context);

  std::unique_ptr<RowKernels> kernels;
  Routes<RowJob> routes;
};

/// Throws unless the device has earned `row_arithmetic` by its probe.
void require_row_arithmetic(Context& context, RowOp op);

}  // namespace samebit
