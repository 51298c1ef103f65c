#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "contract/matmul.hpp"
#include "contract/row_ops.hpp"

namespace samebit::cpu {

/// Scratch rows are zero-filled up to a multiple of this: the widest vector, and the longest matrix-unit block.
inline constexpr int depth_step = 16;
/// Every instruction set's register tile divides this many rows by this many columns.
inline constexpr int row_step = 6;
inline constexpr int col_step = 64;
/// A is taken this many rows at a time: whole register tiles, and whole squares for a transpose.
inline constexpr int strip_rows = 48;
/// The most products that the packed kernels add in one call.
inline constexpr int max_packed_depth = 1024;
/// Floats between packed rows of A. A constant lets one register address all of a tile's rows, and the odd number of
/// cache lines spreads them over the cache's sets.
inline constexpr int packed_pitch = max_packed_depth + depth_step;

inline constexpr int panel_blocks = panel_depth / block_depth;

/// A rectangle of one of the caller's matrices.
struct Block {
  void* data;
  DType dtype;
  std::int64_t row_stride, col_stride;
  int rows, cols;
};

/// Rows of floats in scratch memory, each aligned to a cache line.
struct Rows {
  float* data;
  std::int64_t pitch;

  [[nodiscard]] float* row(std::int64_t index) const { return data + index * pitch; }
};

/// Parts of the caller's operands that are needed soon, and worth fetching meanwhile. Either may be empty.
using Upcoming = std::array<Block, 2>;

/// Continues the chains in `sums` with `depth` products each.
struct PackedProduct {
  const float* a;  ///< Rows, `packed_pitch` apart.
  const float* b;  ///< As `pack_panels` leaves it.
  Rows sums;
  int rows, cols, depth;
  bool from_zero;  ///< The chains start here, and `sums` is not read.
  Upcoming upcoming{};
};

/// The binades of some non-zero operands, as powers of two. `greatest` is infinite if an operand is not finite.
struct PowerRange {
  float least, greatest;
};
inline constexpr PowerRange no_powers{std::numeric_limits<float>::infinity(), 0};

/// What the emulation of a matrix unit needs beside the values. The powers are laid out as the values are.
struct UnitOperands {
  MatrixUnit unit;
  const float* a_powers;
  const float* b_powers;
  PowerRange a_range, b_range;
};

struct Epilogue {
  Block out;
  std::optional<Block> bias, c;
  float alpha, beta;
  bool flushing;
};

/// The part of packed weights that stands for `depth` x `cols` of B. It starts at the first row of a panel.
struct WeightBlock {
  const std::uint32_t* words;  ///< Of the panel that holds k = 0.
  std::int64_t strip_words;    ///< From a panel to the next along N.
  WeightFormat format;
  int k, depth, cols;
};

/// A block of one row of A, as the integer-dot contract quantises it.
struct QuantisedBlock {
  std::array<std::array<std::uint32_t, 4>, 2> quads;  ///< Of each run: signed codes, in the order of the weights'.
  std::array<std::int32_t, 2> zero_terms;             ///< For each group: minus the weights' zero times its codes' sum.
  float step, code_sum;
};

/// Neighbouring rows of A lie side by side, since the kernel takes each block of weights through all of them.
struct QuantisedRows {
  QuantisedBlock* data;
  std::int64_t block_pitch;
};

struct WeightKernels {
  /// As `pack_panels`, for weights that are decoded and rounded to `dtype`.
  std::int64_t (*decode_panels)(const WeightBlock& b, DType dtype, float* to);
  /// As `multiply_skinny`, for the same weights.
  void (*multiply_skinny)(Rows a, int rows, const WeightBlock& b, DType dtype, Rows sums);

  /// Quantises one row, for weights of `format`.
  void (*quantise)(const Block& row, WeightFormat format, QuantisedRows to);
  /// Adds the sum of each panel of `b` to `sums`, for up to `strip_rows` rows. `a` and `b` start at a panel.
  void (*multiply_integers)(QuantisedRows a, int rows, const WeightBlock& b, Rows sums);
};

/// Writes the outputs of one row, or of one row of the tables, with up to `threads` threads.
using RowKernel = void (*)(const RowCall& call, std::int64_t row, int threads);

/// How a row kernel gets its threads: calls `work` for each part at once, under `Flushing(flushing)`.
void share_row(int parts, bool flushing, const std::function<void(int)>& work);

struct AttentionKernels;
struct ConvKernels;

/// The SIMD code for one instruction set. It needs the default floating-point environment.
struct Kernels {
  std::string_view name;
  /// Whether `Flushing` gives the flushing contracts. If not, it stays off, and the kernels for row ops, integer dots
  /// and the epilogue flush in software.
  bool unit_flushes;

  /// Widens a block to f32, and zero-fills each row up to a multiple of `depth_step`.
  void (*pack_rows)(const Block& block, Rows to);
  /// Widens a block to f32 panels, each as wide as a register tile and zero-filled to a multiple of `depth_step` rows.
  /// Returns the floats written.
  std::int64_t (*pack_panels)(const Block& block, float* to);
  void (*round)(Format format, float* values, std::int64_t count);
  /// Writes two to the exponent that a matrix unit sees in each value (0 for a zero), and widens `range` by them.
  void (*find_powers)(const MatrixUnit& unit, const float* values, std::int64_t count, float* powers,
                      PowerRange& range);

  void (*multiply_fma)(const PackedProduct& product);
  void (*multiply_mma)(const PackedProduct& product, const UnitOperands& operands);
  /// Continues the `fma` chains of packed rows of A with a block of B that is read in place, once.
  void (*multiply_skinny)(Rows a, int rows, const Block& b, Rows sums);

  void (*add)(const float* addend, float* sums, int count);
  void (*finish)(Rows sums, const Epilogue& epilogue);

  WeightKernels weights;
  RowKernel compute_row;
  const AttentionKernels* attention;
  const ConvKernels* conv;
};

/// The kernels that this processor can run, fastest first. Never empty.
std::span<const Kernels> supported_kernels();

}  // namespace samebit::cpu
