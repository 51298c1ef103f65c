#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "contract/row_ops.hpp"
#include "device/backend.hpp"

namespace samebit::test {

enum class RowValues : std::uint8_t {
  ordinary,
  wide,     ///< Exponents from the subnormals to overflow.
  coarse,   ///< Few distinct values, zeros of both signs among them.
  special,  ///< Each row has one kind: NaNs of either sign, infinities, subnormals, or none.
};

struct RowRecipe {
  RowOp op = RowOp::rms_norm;
  std::int64_t rows = 1, cols = 1, heads = 1, table_rows = 1, pairs = 1;
  DType dtype = DType::bf16;
  RowValues values = RowValues::ordinary;
  bool with_optional = true;
  std::map<RowSlot, DType> types;  ///< Of the tensors that have neither `dtype` nor i32.
  std::map<RowSetting, double> settings;
  std::int64_t step = 1;  ///< Along the last axis.
  std::int64_t gap = 0;   ///< Unused elements before each run.
  bool in_place = false;
  std::uint64_t seed = 1;
};

/// A call and its memory, in which every byte that is no input is poison. The values come from integer arithmetic
/// alone, so they are the same everywhere.
class RowCase {
 public:
  explicit RowCase(const RowRecipe& recipe);
  RowCase(const RowCase&) = delete;
  RowCase& operator=(const RowCase&) = delete;

  RowCall call;

  [[nodiscard]] float get(RowSlot slot, std::int64_t i, std::int64_t j = 0, std::int64_t k = 0) const;
  void set(RowSlot slot, float value, std::int64_t i, std::int64_t j = 0) const;

  /// All the memory after a run on a copy of it.
  [[nodiscard]] std::vector<std::byte> by_reference() const;
  [[nodiscard]] std::vector<std::byte> by_schedule(Backend& device, const Executable& kernels,
                                                   std::size_t workspace) const;

  /// Empty if they are equal.
  [[nodiscard]] std::string difference(const std::vector<std::byte>& found, const std::vector<std::byte>& wanted) const;

 private:
  [[nodiscard]] RowCall moved_to(std::byte* base) const;

  std::vector<std::byte> memory_;
};

}  // namespace samebit::test
