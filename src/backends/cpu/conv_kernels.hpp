#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/kernels.hpp"

namespace samebit::cpu {

/// An offset in a tensor, and the coordinates that tell whether it is in the padding. Also a step between two such.
struct Place {
  std::int64_t offset = 0, h = 0, w = 0;

  bool operator==(const Place&) const = default;
  Place operator+(const Place& other) const { return {offset + other.offset, h + other.h, w + other.w}; }
  Place operator*(std::int64_t times) const { return {offset * times, h * times, w * times}; }
};

/// Continues the `fma` chains in `sums`, whose columns are groups. An element of A lies at the sum of its row's place
/// and its product's, where an offset counts pixels.
struct DepthwiseProduct {
  std::span<const Place> rows, products;
  std::int64_t height, width;
  Rows ring;  ///< As in PixelRing.
  std::int64_t ring_size;
  Rows b, sums;
  int cols;  ///< A multiple of `depth_step`.
  bool from_zero;
};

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

  void (*multiply_depthwise)(const DepthwiseProduct& product);
};

}  // namespace samebit::cpu
