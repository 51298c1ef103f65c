#pragma once

#include "compiler/ir/schedule.hpp"
#include "schedules/row_config.hpp"
#include "schedules/row_sums.hpp"

namespace samebit {

/// The scalars and tensors of a row op's kernels, in the order of `gpu_row_arguments`.
struct RowInterface {
  RowInterface(const RowProblem& problem, const RowConfig& config);

  ir::Interface declared;
  ByKey<RowAxis, ir::Expr, row_axis_count> extents;
  ByKey<RowSetting, ir::Expr, row_setting_count> settings;
  ByKey<RowSlot, int, row_slot_count> tensors;
  int totals = 0;  ///< Of a split: [rows, passes, chunks].
};

inline constexpr int max_row_passes = 2;

/// One kernel of a row op, for a builder to write its thread code.
class RowKernel {
 public:
  RowKernel(const RowProblem& problem, const RowInterface& interface, const Team& team, const Spread& spread)
      : problem(problem), interface(interface), team(team), code(team.code()), spread(spread) {}

  const RowProblem& problem;
  const RowInterface& interface;
  const Team& team;
  ir::ThreadCode& code;
  Spread spread;

  [[nodiscard]] ir::Expr cols() const { return interface.extents[RowAxis::cols]; }
  [[nodiscard]] TensorRow row_of(RowSlot slot, std::vector<ir::Expr> leading = {}) const {
    return row_at(interface.tensors[slot], std::move(leading));
  }
  /// Registers for a tensor, if the call has it.
  [[nodiscard]] std::optional<Groups> groups_of(RowSlot slot, int count) const;
  [[nodiscard]] Groups groups_in(RowSlot slot, int count) const {
    return {code, interface.tensors[slot], count, spread};
  }
  void store(RowSlot slot, const ir::Expr& row, const ir::Expr& col, const Groups::Element& value) const {
    store_group(code, row_of(slot, {row}), col, value, spread);
  }

  /// Zero outside the tensor.
  [[nodiscard]] symbolic::Real real_at(RowSlot slot, std::vector<ir::Expr> coordinates) const;
  [[nodiscard]] symbolic::WordPair integer_at(RowSlot slot, const ir::Expr& row) const;
  /// The same, clamped to the range from -1 to the largest i32.
  [[nodiscard]] ir::Expr index_at(RowSlot slot, const ir::Expr& row) const;
};

/// Gives the kernel its one role, and the thread code that `body` writes. The work map is declared before.
ir::KernelSchedule finish_row_kernel(ir::KernelBuilder& kernel, const RowProblem& problem,
                                     const RowInterface& interface, const RowConfig& config, const Target& target,
                                     const std::function<void(const RowKernel&)>& body);

// The builders.
ir::Schedule build_row_reduction(const RowProblem& problem, const RowConfig& config, const Target& target);
ir::Schedule build_row_map(const RowProblem& problem, const RowConfig& config, const Target& target);
ir::Schedule build_sample(const RowProblem& problem, const RowConfig& config, const Target& target);

}  // namespace samebit
