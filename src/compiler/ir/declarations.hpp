#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/expr.hpp"
#include "contract/contract.hpp"

// What a schedule declares. Lowering keeps all of it.
namespace samebit::ir {

/// A run-time value. The range of an integer is checked at launch, and assumed by the verifier.
struct Scalar {
  std::string name;
  Type type = Type::i32;
  int minimum = 0, maximum = 0;
};

enum class Use : std::uint8_t {
  input,
  output,   ///< Each element is written exactly once.
  scratch,  ///< Written by one kernel for a later one.
  updated,  ///< Some elements are written, each once, and the rest keep their values.
};

/// Global memory. Its address and strides are run-time values.
struct GlobalTensor {
  std::string name;
  DType dtype = DType::f32;
  Use use = Use::input;
  std::vector<Expr> extents;
  int contiguous_axis = -1;  ///< The axis whose stride is known to be 1, if any.
  int vector_bytes = 0;      ///< Divides the address, the other strides and the contiguous extent; 0 promises nothing.
  int reduction_axis = -1;   ///< The axis that the Reduction runs along, if any.
  /// What the verifier reads from integers that steer the kernel: a function of the scalars and of Fn::row, the first
  /// coordinate. Without it, it reads 0. Bounds are checked for any contents.
  std::optional<Expr> stand_in;
  bool is_constant = false;  ///< The caller says that no earlier launch which may still be running writes it.

  [[nodiscard]] int vector_width() const {
    return contiguous_axis < 0 ? 1 : std::max(1, vector_bytes / size_of(dtype));
  }
};

/// A condition on the scalars that launches check and the verifier assumes.
struct Requirement {
  Expr holds;
  std::string text;
};

/// The claim that every output is one contract's sum over `extent` products.
struct Reduction {
  Arithmetic arithmetic;
  Expr extent;
  /// A power of two up to the arithmetic's k_pieces. As a scalar, it lets the verifier try the pipeline with few
  /// pieces, and the tree with many short ones.
  Expr pieces = 1;
};

struct Interface {
  std::vector<Scalar> scalars;
  std::vector<GlobalTensor> tensors;
  std::vector<Requirement> requirements;
  std::optional<Reduction> reduction;
  bool flushes = false;  ///< Every real add, multiply and fma flushes subnormals, as under a `+ftz` contract.
};

/// Shared memory: `stages` tiles of rows x cols, with columns adjacent. A swizzled tile is stored as panels of
/// `swizzle_bytes` columns, in which each row's 16-byte chunks are permuted as TMA and wgmma expect.
struct Region {
  std::string name;
  DType dtype = DType::f32;
  int rows = 0, cols = 0;
  int stages = 1;
  int swizzle_bytes = 0;
  int padding_bytes = 0;  ///< After each row of an unswizzled tile.

  [[nodiscard]] int row_bytes() const { return cols * size_of(dtype); }
  [[nodiscard]] int pitch() const { return swizzle_bytes != 0 ? swizzle_bytes : row_bytes() + padding_bytes; }
  [[nodiscard]] int panel_cols() const { return swizzle_bytes != 0 ? swizzle_bytes / size_of(dtype) : cols; }
  [[nodiscard]] int panel_bytes() const { return rows * pitch(); }
  [[nodiscard]] int stage_bytes() const { return rows * (row_bytes() + padding_bytes); }
  /// The bytes from the start of a stage to an element. TMA and wgmma apply the swizzle themselves.
  [[nodiscard]] Expr offset_of(const Expr& row, const Expr& col, bool swizzled = true) const;
};

/// TMA's im2col mode, for a tensor [images, channels, height, width]: a box's rows are pixels, which step along the
/// width, then down the height, then on to the next image.
struct PixelWalk {
  struct Side {
    int first = 0;     ///< The coordinate at which it starts anew.
    int past_end = 0;  ///< How far it may go beyond the tensor's last coordinate.
    int step = 1;

    bool operator==(const Side&) const = default;
  };
  /// The hardware's limits.
  static constexpr int max_overhang = 127, max_step = 8, max_tap = 255;

  Side height, width;

  bool operator==(const PixelWalk&) const = default;
  [[nodiscard]] bool is_within_limits() const {
    const auto fits = [](const Side& side) {
      return std::max(std::abs(side.first), std::abs(side.past_end)) <= max_overhang && side.step >= 1 &&
             side.step <= max_step;
    };
    return fits(height) && fits(width);
  }
};

struct Role {
  std::string name;
  int first_warp = 0;
  int warps = 1;
  int registers = 0;  ///< For each thread, moved between roles as the kernel starts; 0 keeps the launch's share.
};

struct WorkAxis {
  Expr extent;
  int tile = 1;
  int variable = 0;  ///< Holds the first coordinate of the current tile.
};

inline constexpr int max_tiles = 1 << 30;

/// Which block computes which tile.
struct WorkMap {
  std::vector<WorkAxis> axes;  ///< Rows, then columns, then any outer axes.
  bool persistent = false;     ///< Only as many blocks as run at once, each looping over tiles.
  int band = 1;                ///< Clusters down a column before the next column, so that neighbours share the L2.
  int cluster = 1;             ///< Blocks that run together on consecutive rows of tiles.

  /// How much of an axis one cluster covers at a time.
  [[nodiscard]] int span(std::size_t axis) const { return axes[axis].tile * (axis == 0 ? cluster : 1); }
};

}  // namespace samebit::ir
