#include "compiler/lower/views.hpp"

#include <numeric>
#include <utility>

namespace samebit::ir {

namespace {

/// Takes the terms that are plainly multiples of `unit` out of a sum, and returns how many units they make. Whole
/// panels that stay out of a swizzle become an instruction's constant offset.
Expr take_multiples(Expr& sum, int unit) {
  if (const std::optional<int> value = sum.constant()) {
    sum = *value % unit;
    return *value / unit;
  }
  if (sum->fn == Fn::add) {
    Expr left = sum->args[0], right = sum->args[1];
    Expr units = take_multiples(left, unit) + take_multiples(right, unit);
    sum = left + right;
    return units;
  }
  const int factor = sum->fn == Fn::multiply ? sum->args[1].constant().value_or(1) : 1;
  return factor % unit == 0 ? std::exchange(sum, 0)->args[0] * (factor / unit) : 0;
}

}  // namespace

GlobalView::GlobalView(LoweringContext& context, const GlobalTile& tile)
    : tile(tile),
      id(context.tensor_id(tile.tensor)),
      tensor(context.interface.tensors[id]),
      loader(context.placement == nullptr ? nullptr : &context.placement->loaders.at(id)),
      context_(context) {
  if (loader != nullptr && (tile.layer_rows != 0 || tile.gathered_run != 0))
    refuse(Fault::malformed, tensor.name, "a view's tiles are neither layered nor gathered");
  const std::size_t rank = tensor.extents.size();
  if (tile.origin.size() != rank || static_cast<std::size_t>(tile.row_axis) >= rank ||
      static_cast<std::size_t>(tile.col_axis) >= rank || tile.row_axis == tile.col_axis ||
      (tile.layer_rows != 0 && (rank != 3 || tile.gathered_run != 0))) {
    refuse(Fault::malformed, tensor.name, "a tile needs an origin on all {} axes, and two of them to lie along", rank);
  }
}

int GlobalView::width_along(Axis axis) const {
  return is_contiguous_along(axis) && (axis == Axis::col || tile.gathered_run == 0) ? tensor.vector_width() : 1;
}

GlobalRef GlobalView::unplaced(const Position<Expr>& position) const {
  GlobalRef ref{id, tile.origin, tensor.extents};
  const int rows = tile.layer_rows;
  if (tile.gathered_run == 0) {
    ref.coordinates[tile.row_axis] = ref.coordinates[tile.row_axis] + (rows == 0 ? position.row : position.row % rows);
  } else {
    const auto this_row = [&](const Node& node) {
      return node.fn == Fn::row ? std::optional(position.row) : std::nullopt;
    };
    for (Expr& coordinate : ref.coordinates) coordinate = substitute(coordinate, this_row);
  }
  if (rows != 0) {
    Expr& layer = ref.coordinates[3 - tile.row_axis - tile.col_axis];
    layer = layer + position.row / rows;
  }
  ref.coordinates[tile.col_axis] = ref.coordinates[tile.col_axis] + position.col;
  if (tile.col_end) ref.ends[tile.col_axis] = min(ref.ends[tile.col_axis], *tile.col_end);
  return ref;
}

// The view's own ends still hold, so that a placed access touches no element that the verified one does not.
Place GlobalView::placed(const Loader& from, const Position<Expr>& position) const {
  std::vector<TileCoordinate> at;
  for (const Expr& origin : tile.origin) at.push_back({context_.let("origin", origin), 0});
  at[tile.row_axis].offset = position.row;
  at[tile.col_axis].offset = position.col;
  Place place = from.locate(at, [&](const std::string& name, const Expr& value) { return context_.let(name, value); });
  const std::vector<Expr> ends = unplaced(position).ends;
  for (std::size_t axis = 0; axis < at.size(); ++axis) place.exists = place.exists & less(at[axis].sum(), ends[axis]);
  return place;
}

GlobalRef GlobalView::at(const Position<Expr>& position) const {
  if (loader == nullptr) return unplaced(position);
  Place place = placed(*loader, position);
  return {loader->tensor, std::move(place.coordinates),
          context_.placement->interface.tensors.at(loader->tensor).extents, place.exists};
}

TensorCopy GlobalView::box_at(const Position<Expr>& corner) const {
  if (loader == nullptr) return {.coordinates = unplaced(corner).coordinates};
  Place place = placed(*loader, corner);
  std::vector<Expr>& coordinates = place.coordinates;
  // TMA takes no condition, and leaves a box beyond the tensor's end alone.
  coordinates.at(0) =
      select(place.exists, coordinates[0], context_.placement->interface.tensors.at(loader->tensor).extents.at(0));
  TensorCopy copy{.coordinates = std::move(coordinates)};
  for (std::size_t side = 0; loader->walk && side < place.taps.size(); ++side) {
    copy.coordinates.at(2 + side) = copy.coordinates.at(2 + side) - place.taps[side];
    copy.taps.push_back(place.taps[side] & PixelWalk::max_tap);
  }
  return copy;
}

SharedView::SharedView(const LoweringContext& context, const SharedTile& tile)
    : tile(tile), id(context.region_id(tile.region)), region(context.source.regions[id]) {
  const std::optional<Expr>& stage = tile.stage ? tile.stage : context.regions[id].stage;
  if (!stage && region.stages > 1) {
    refuse(Fault::stage_out_of_range, region.name, "role {} holds none of its stages", context.role->name);
  }
  const int swizzle = region.swizzle_bytes;
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    refuse(Fault::illegal_swizzle, region.name, "a swizzle spans 32, 64 or 128 bytes, not {}", swizzle);
  }
  if (region.rows <= 0 || region.cols <= 0) refuse(Fault::malformed, region.name, "the region is empty");
  stage_ = stage.value_or(0);
}

int SharedView::width_along(Axis axis) const {
  return axis == inner_axis() ? std::max(1, std::gcd(region.pitch(), 16) / size_of(region.dtype)) : 1;
}

SharedRef SharedView::locate(const Position<Expr>& position, bool swizzle) const {
  Position<Expr> origin = tile.origin;
  const Expr panels = region.swizzle_bytes == 0 ? 0 : take_multiples(origin[inner_axis()], region.panel_cols());
  const Position<Expr> place = origin + position;
  const Expr& row = place[outer_axis()];
  const Expr within = region.offset_of(tile.repeats ? row % region.rows : row, place[inner_axis()], swizzle);
  return {id, stage_, (panels.constant() == 0 || !swizzle ? within : base(within)) + panels * region.panel_bytes()};
}

}  // namespace samebit::ir
