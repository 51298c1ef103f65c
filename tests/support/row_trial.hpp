#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "ops/row_plan.hpp"
#include "samebit/row_ops.hpp"

namespace samebit::test {

/// How the tensors of a row op lie in memory.
enum class RowLayout : std::uint8_t {
  dense,
  gapped,     ///< One element past an aligned address, with unused ones after each axis, so that no two axes join.
  reversed,   ///< Every other element, and every axis backwards.
  by_column,  ///< The first axis is the fastest.
};

struct RowCase {
  RowOp op = RowOp::rms_norm;
  std::vector<std::int64_t> rows{5};  ///< The leading axes.
  std::int64_t n = 72;
  DType dtype = DType::bf16;
  std::vector<RowSlot> with;  ///< The optional tensors.
  std::vector<std::pair<RowSetting, double>> settings;
  std::vector<std::pair<RowSlot, DType>> types;  ///< Those that are not `dtype`, or i32 for an integer.
  std::int64_t pairs = 0;                        ///< 0 is n / 2.
  RowLayout layout = RowLayout::dense;
  bool in_place = false;   ///< out is x, and residual_out is residual.
  bool special = false;    ///< Rows of huge, subnormal, tied, masked and non-finite values, and integers out of range.
  bool any_bits = false;   ///< Every other element of x is a random f32 of any exponent.
  bool broadcast = false;  ///< Inputs but x have the last leading axis only.

  [[nodiscard]] std::string text() const;
};

/// A case's tensors in one block of host memory, with poison between and around them.
class RowTrial {
 public:
  explicit RowTrial(const RowCase& spec);

  [[nodiscard]] const std::vector<std::byte>& memory() const { return memory_; }
  /// The memory after the scalar reference has computed each row by itself.
  [[nodiscard]] std::vector<std::byte> expected() const;

  /// The tensors within a copy of the memory that starts at `base`.
  [[nodiscard]] OwnedRowArguments at(const std::byte* base) const;

  /// The memory after the public function has run on the device, with the workspace that it asks for.
  [[nodiscard]] std::vector<std::byte> run(const Device& device, const std::string& schedule = {}) const;
  [[nodiscard]] std::vector<std::string> schedules(const Device& device) const;

  /// Empty if the two are equal; else it names the tensor and the element.
  [[nodiscard]] std::string difference(const std::vector<std::byte>& found, const std::vector<std::byte>& right) const;

 private:
  struct Placed {
    const RowTensorInfo* info;
    DType dtype;
    std::vector<std::int64_t> shape, strides;
    std::size_t first_byte = 0, origin = 0;  ///< Of its span, and of its first element.
  };

  void place(Placed& tensor);
  void fill(const Placed& tensor);

  RowCase spec_;
  RowExtents extents_;
  std::vector<Placed> tensors_;
  std::vector<std::byte> memory_;
};

/// Calls the op's own public function.
void call_publicly(RowDestination on, const OwnedRowArguments& arguments, const RowOptions& options = {});

}  // namespace samebit::test
