#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "compiler/ir/expr.hpp"
#include "target/instruction.hpp"

namespace samebit::ir {

/// How a role's warps share a product of rows x cols outputs.
struct Tiling {
  const MmaInstruction* instruction = nullptr;
  int rows = 0, cols = 0;
  int warp_rows = 1, warp_cols = 1;
  int lane_rows = 4;         ///< Where each thread multiplies alone: how many of a warp's lanes lie along the rows.
  bool interleaves = false;  ///< There, neighbouring columns belong to neighbouring lanes, not in runs to one.

  bool operator==(const Tiling&) const = default;

  [[nodiscard]] int warps() const { return warp_rows * warp_cols; }
  /// Instructions down and across one warp's share (one thread's, where each multiplies alone); 0 if they do not fit.
  [[nodiscard]] int repeats(Axis axis) const;
};

enum class LayoutKind : std::uint8_t {
  accumulator,  ///< [rows, cols]
  operand_a,    ///< [rows, depth]
  operand_b,    ///< [cols, depth]
  row_vector,   ///< [rows]: held by every thread that holds a part of that row of the accumulator.
  own,          ///< `depth` elements that only thread code uses. It has no tiling.
};

/// A row and a column.
template <class T>
struct Position {
  T row{}, col{};

  T& operator[](Axis axis) { return axis == Axis::row ? row : col; }
  const T& operator[](Axis axis) const { return axis == Axis::row ? row : col; }
  Position operator+(const Position& other) const { return {row + other.row, col + other.col}; }
};

/// A position that is `inner` along one axis and `outer` along the other.
inline Position<Expr> oriented(Axis inner_axis, const Expr& outer, const Expr& inner) {
  return inner_axis == Axis::col ? Position<Expr>{outer, inner} : Position<Expr>{inner, outer};
}

/// Which position of a tile each element of each thread holds: the sum of its three indices' offsets.
struct Layout {
  Digits elements, lanes, warps;

  [[nodiscard]] int size() const;
  /// How many consecutive elements are neighbours along `axis`.
  [[nodiscard]] int run_along(Axis axis) const;
  [[nodiscard]] Position<Expr> thread_offset() const;
  /// The index of the element at an offset from the thread's first.
  [[nodiscard]] Expr element_at(const Position<Expr>& offset) const;
};

/// Nothing if the tiling's instruction does not tile that shape.
std::optional<Layout> make_layout(LayoutKind kind, const Tiling& tiling, int depth);

int extent_of(const Digits& digits);

/// `index` is an int or an Expr.
template <class T>
Position<T> offset_of(const Digits& digits, const T& index) {
  Position<T> offset;
  int weight = 1;
  for (const Digit& digit : digits) {
    offset[digit.axis] = offset[digit.axis] + index / weight % digit.extent * digit.stride;
    weight *= digit.extent;
  }
  return offset;
}

}  // namespace samebit::ir
