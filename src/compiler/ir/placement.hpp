#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/declarations.hpp"

// A schedule may compute on matrices that exist only as views of other tensors, as a convolution's do.
namespace samebit::ir {

/// Where a tile starts on an axis, and how far into the tile an access lies.
struct TileCoordinate {
  Expr origin, offset;

  [[nodiscard]] Expr sum() const { return origin + offset; }
};

/// Where an element of a view lies in memory. Outside the tensor, it reads as zero and is not written.
struct Place {
  std::vector<Expr> coordinates;  ///< They may be negative. Each may start with a `base` that a loop leaves unchanged.
  Expr exists = 1;                ///< Where it is 0, the element counts as outside.
  std::vector<Expr> taps;         ///< Under a walk: how far below and to the right of the walk's pixel it lies.
};

/// Shows a tensor as one of the schedule's. Whatever that one promises of vectors and boxes must hold in memory.
struct Loader {
  /// Names a value, where there is a place to.
  using Namer = std::function<Expr(const std::string& name, const Expr& value)>;

  int tensor = 0;
  std::function<Place(const std::vector<TileCoordinate>& at, const Namer& named)> locate;
  int box_axis = 0;  ///< Along which the rows of a TMA box follow each other.
  std::optional<PixelWalk> walk;
};

/// The verifier interprets a schedule on its own matrices, at small sizes. What runs is that schedule, placed.
struct Placement {
  Interface interface;          ///< Of the launch.
  std::vector<Loader> loaders;  ///< One for each of the schedule's tensors.
  /// What the schedule's scalars are, at a coordinate of the work map's outermost axis. Those that give the work map
  /// its extents are the same at all.
  std::function<std::vector<Expr>(const Expr& outermost)> scalars;
};

}  // namespace samebit::ir
