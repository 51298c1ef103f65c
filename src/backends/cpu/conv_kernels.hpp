#pragma once

#include "backends/cpu/kernels.hpp"

namespace samebit::cpu {

/// An f32 for each column or each row. A vector's worth past the last is readable.
struct Bias {
  const float* values;
  bool by_row;
};

/// The SIMD code that convolution needs beside matmul's. The first three take `Rows` that start anywhere in a row, and
/// write nothing outside the block.
struct ConvKernels {
  int panel_width;  ///< Of the panels that `multiply_fma` and `multiply_mma` read.

  void (*widen)(const Block& block, Rows to);
  void (*clear)(Rows to, int rows, int cols);
  /// The epilogue. It flushes only if the unit does.
  void (*write)(Rows sums, Bias bias, const Block& out);

  /// `sums = fma(a, b, sums)`, element by element and in ascending rows. `b` or `sums` may have a pitch of 0.
  void (*multiply_lanes)(Rows a, Rows b, Rows sums, int rows, int cols);
};

}  // namespace samebit::cpu
