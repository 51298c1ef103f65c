#include "backends/cpu/packed_operands.hpp"

#include <algorithm>

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/schedule.hpp"
#include "backends/cpu/scratch.hpp"

namespace samebit::cpu {

PackedOperands::PackedOperands(const Kernels& kernels, const Arithmetic& arithmetic, int rows, int cols, int depth,
                               int a_pitch)
    : kernels_(kernels), arithmetic_(arithmetic), cols_(cols) {
  const std::int64_t a_floats = std::int64_t{std::min(rows, strip_rows)} * a_pitch;
  const std::int64_t floats = a_floats + std::int64_t{depth} * round_up(cols, col_step);
  if (uses_matrix_unit(arithmetic.contract)) powers_offset_ = floats;
  a_ = {thread_scratch<float>(Scratch::task, floats + powers_offset_), a_pitch};
  b_ = a_.data + a_floats;
  if (!uses_matrix_unit(arithmetic.contract)) return;
  unit_ = UnitOperands{.unit = matrix_unit(arithmetic.contract, arithmetic.operands),
                       .a_powers = a_.data + powers_offset_,
                       .b_powers = b_ + powers_offset_};
}

void PackedOperands::prepare(DType stored, float* values, std::int64_t count, PowerRange UnitOperands::*range) {
  if (needs_rounding(stored, arithmetic_.operands)) kernels_.round(arithmetic_.operands, values, count);
  if (unit_) kernels_.find_powers(unit_->unit, values, count, values + powers_offset_, (*unit_).*range);
}

void PackedOperands::prepare_a(DType stored, int rows, int depth) {
  if (!unit_ && !needs_rounding(stored, arithmetic_.operands)) return;
  if (unit_) unit_->a_range = no_powers;
  for (int row = 0; row < rows; ++row)
    prepare(stored, a_.row(row), round_up(depth, depth_step), &UnitOperands::a_range);
}

void PackedOperands::prepare_b(DType stored, std::int64_t count) {
  if (unit_) unit_->b_range = no_powers;
  prepare(stored, b_, count, &UnitOperands::b_range);
}

void PackedOperands::multiply(Rows sums, int rows, int depth, bool from_zero, const Upcoming& upcoming) const {
  const PackedProduct product{a_.data, b_, sums, rows, cols_, depth, from_zero, upcoming};
  if (unit_) return kernels_.multiply_mma(product, *unit_);
  const Flushing flushing(flushes(arithmetic_.contract));
  kernels_.multiply_fma(product);
}

}  // namespace samebit::cpu
