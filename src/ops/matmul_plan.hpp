#pragma once

#include <array>
#include <cstdint>

#include "contract/matmul.hpp"
#include "ops/matmul_operand.hpp"

namespace samebit {

/// A public call cut into calls with one batch axis, as few as its strides allow. It never allocates.
class MatmulPlan {
 public:
  /// The shapes must have been checked.
  MatmulPlan(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options,
             const Arithmetic& arithmetic);

  /// 0 if the output is empty.
  [[nodiscard]] std::int64_t call_count() const { return call_count_; }
  [[nodiscard]] MatmulCall call(std::int64_t index) const;
  template <class Use>
  void for_each_call(const Use& use) const {
    // Most plans are one call, which is not copied.
    if (call_count_ > 0) use(first_);
    for (std::int64_t index = 1; index < call_count_; ++index) use(call(index));
  }

  /// What holds for all the calls. If there are none, M and N count as 1 at least, so that schedules can be named.
  [[nodiscard]] MatmulProblem problem() const;

 private:
  struct Axis {
    std::int64_t extent;
    std::int64_t a, b, out, c;  ///< Strides.
  };

  static bool join(Axis& inner, const Axis& outer);
  void merge_axes(Axis& rows);
  Axis take_axis(int index);

  MatmulCall first_;
  std::array<Axis, Tensor::max_rank - 2> loops_;  ///< The leading axes that remain outside the calls.
  int loop_count_ = 0;
  std::int64_t call_count_ = 0;
};

}  // namespace samebit
