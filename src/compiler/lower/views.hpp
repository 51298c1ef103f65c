#pragma once

#include "compiler/ir/thread_code.hpp"
#include "compiler/lower/context.hpp"

namespace samebit::ir {

/// A GlobalTile with its name resolved.
class GlobalView {
 public:
  GlobalView(LoweringContext& context, const GlobalTile& tile);

  const GlobalTile& tile;
  const int id;
  const GlobalTensor& tensor;
  const Loader* const loader;  ///< If the tensor is a view.

  /// How many elements one access may cover along an axis of the tile.
  [[nodiscard]] int width_along(Axis axis) const;
  [[nodiscard]] bool is_contiguous_along(Axis axis) const { return tensor_axis(axis) == tensor.contiguous_axis; }
  [[nodiscard]] int tensor_axis(Axis axis) const { return axis == Axis::row ? tile.row_axis : tile.col_axis; }
  /// Of a view, these two may name values: call them where the access goes.
  [[nodiscard]] GlobalRef at(const Position<Expr>& position) const;
  /// A TMA copy of the box with that corner, with only its coordinates filled in.
  [[nodiscard]] TensorCopy box_at(const Position<Expr>& corner) const;

 private:
  [[nodiscard]] GlobalRef unplaced(const Position<Expr>& position) const;
  [[nodiscard]] Place placed(const Loader& from, const Position<Expr>& position) const;

  LoweringContext& context_;
};

/// A SharedTile with its name and stage resolved.
class SharedView {
 public:
  SharedView(const LoweringContext& context, const SharedTile& tile);

  const SharedTile& tile;
  const int id;
  const Region& region;

  /// The axis of the tile along which elements are adjacent, and the other one.
  [[nodiscard]] Axis inner_axis() const { return tile.transposed ? Axis::row : Axis::col; }
  [[nodiscard]] Axis outer_axis() const { return tile.transposed ? Axis::col : Axis::row; }
  [[nodiscard]] int extent(Axis axis) const { return axis == inner_axis() ? region.cols : region.rows; }
  [[nodiscard]] int width_along(Axis axis) const;

  [[nodiscard]] SharedRef at(const Position<Expr>& position) const { return locate(position, true); }
  /// The address for TMA and wgmma, which apply the swizzle themselves.
  [[nodiscard]] SharedRef before_swizzle(const Position<Expr>& position) const { return locate(position, false); }

 private:
  [[nodiscard]] SharedRef locate(const Position<Expr>& position, bool swizzle) const;

  Expr stage_;
};

}  // namespace samebit::ir
