#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/kernels.hpp"

namespace samebit::cpu {

/// A strip of A and a block of B in this thread's scratch memory. The caller widens each, and then has it prepared.
class PackedOperands {
 public:
  /// For a tile of rows x cols, and steps of up to `depth`.
  PackedOperands(const Kernels& kernels, const Arithmetic& arithmetic, int rows, int cols, int depth,
                 int a_pitch = packed_pitch);

  [[nodiscard]] Rows a() const { return a_; }
  [[nodiscard]] float* b() const { return b_; }
  /// Moves the rows of A on by whole cache lines, for which their pitch must have room.
  void shift_a(int floats) { a_.data += floats; }

  /// These round to the contract's operands, and find the powers that a matrix unit needs.
  void prepare_a(DType stored, int rows, int depth);
  void prepare_b(DType stored, std::int64_t count);

  void multiply(Rows sums, int rows, int depth, bool from_zero, const Upcoming& upcoming = {}) const;

 private:
  void prepare(DType stored, float* values, std::int64_t count, PowerRange UnitOperands::*range);

  const Kernels& kernels_;
  Arithmetic arithmetic_;
  int cols_;
  std::optional<UnitOperands> unit_;
  Rows a_{};
  float* b_ = nullptr;
  std::int64_t powers_offset_ = 0;  // From a packed value to its power.
};

}  // namespace samebit::cpu
