#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "contract/row_ops.hpp"
#include "samebit/tensor.hpp"

namespace samebit {

using RowSettings = decltype(RowCall::settings);

/// A public call of any row op. The tensors must outlive it.
struct RowArguments {
  /// With no tensors, and the op's preset settings.
  explicit RowArguments(RowOp kind);

  RowArguments& with(RowSlot slot, const Tensor& tensor) { return tensors[slot] = &tensor, *this; }
  RowArguments& with(RowSlot slot, const std::optional<Tensor>& tensor) { return tensor ? with(slot, *tensor) : *this; }
  RowArguments& with(RowSetting setting, double value) { return settings[setting] = value, *this; }

  RowOp op;
  ByKey<RowSlot, const Tensor*, row_slot_count> tensors;  ///< Null if absent.
  RowSettings settings;
};

/// Owns the tensors of arguments that are made at run time.
struct OwnedRowArguments {
  explicit OwnedRowArguments(RowOp kind) : op(kind), settings(RowArguments(kind).settings) {}

  [[nodiscard]] RowArguments view() const;

  RowOp op;
  ByKey<RowSlot, std::optional<Tensor>, row_slot_count> tensors;
  RowSettings settings;
};

/// The axis along which an op's results are independent: rows, or those of the tables that it writes.
inline RowAxis batch_axis(RowOp op) { return op == RowOp::rope_tables ? RowAxis::table_rows : RowAxis::rows; }

/// Whether a row's results depend on its index, so that it cannot be moved.
inline bool depends_on_place(RowOp op, bool has_positions) {
  return op == RowOp::rope_tables || (op == RowOp::rope && !has_positions);
}

/// A public call cut into calls with one axis of rows, as few as its strides allow. It never allocates.
class RowPlan {
 public:
  /// Throws unless types, shapes and settings suit the op.
  explicit RowPlan(const RowArguments& arguments);

  /// 0 if the outputs are empty.
  [[nodiscard]] std::int64_t call_count() const { return call_count_; }
  [[nodiscard]] RowCall call(std::int64_t index) const;
  template <class Use>
  void for_each_call(const Use& use) const {
    // Most plans are one call, which is not copied.
    if (call_count_ > 0) use(first_);
    for (std::int64_t index = 1; index < call_count_; ++index) use(call(index));
  }

  /// What holds for all the calls.
  [[nodiscard]] RowProblem problem() const;

 private:
  struct Axis {
    std::int64_t extent;
    std::array<std::int64_t, 7> strides;  ///< In the order of the op's table.
  };

  void bind(const RowTensorInfo& info, const Tensor& tensor, const Tensor* x, unsigned& bound_axes);
  void plan_rows(const RowArguments& arguments, int leading_rank);

  const RowOpInfo& info_;
  RowCall first_;
  std::array<Axis, Tensor::max_rank> loops_;  ///< The leading axes that remain outside the calls.
  int loop_count_ = 0;
  std::int64_t call_count_ = 0;
};

/// Throws unless the memory of a planned call is present, and what is written overlaps nothing but its own place in an
/// input.
void check_row_memory(const RowArguments& arguments, std::span<const std::byte> workspace);

}  // namespace samebit
