#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

/// Sets the work map's variables for one cluster's worth of tiles. Most of the clamps never bind: they let interval
/// arithmetic see that.
void locate_tile(LoweringContext& context, const std::vector<Expr>& counts, const Expr& unit) {
  const WorkMap& work = context.source.work;
  const Expr plane = context.let("plane", counts[0] * counts[1]);
  Expr outer = counts.size() > 2 ? context.let("outer", unit / plane) : 0;
  const Expr within = counts.size() > 2 ? context.let("within", unit % plane) : unit;

  const Expr band_size = context.let("band_size", counts[1] * work.band);
  const Expr first_row = context.let("band_row", min(within / band_size, (counts[0] - 1) / work.band) * work.band);
  const Expr in_band = context.let("in_band", within % band_size);
  const Expr height = work.band == 1 ? 1 : context.let("band_height", max(min(counts[0] - first_row, work.band), 1));
  std::vector<Expr> indices{first_row + in_band % height, in_band / height};
  for (std::size_t axis = 2; axis < counts.size(); ++axis) {
    indices.push_back(axis + 1 < counts.size() ? outer % counts[axis] : outer);
    outer = outer / counts[axis];
  }
  for (std::size_t axis = 0; axis < counts.size(); ++axis) {
    Expr index = min(indices[axis], counts[axis] - 1);
    if (axis == 0 && work.cluster > 1) index = index * work.cluster + builtin(Fn::cluster_rank);
    context.emit(Let{work.axes[axis].variable, index * work.axes[axis].tile});
  }
}

}  // namespace

void lower_work_map(LoweringContext& context, Block tile, bool is_first_only) {
  const WorkMap& work = context.source.work;
  std::vector<Expr> counts;
  Expr total = 1;
  for (std::size_t axis = 0; axis < work.axes.size(); ++axis) {
    counts.push_back(context.let("tiles", tiles_of(work.axes[axis].extent, work.span(axis))));
    total = total * counts.back();
  }
  const auto run_tile = [&](const Expr& unit) {
    locate_tile(context, counts, unit);
    context.emit_all(std::move(tile));
  };
  const Expr first = builtin(Fn::block) / work.cluster;
  if (!work.persistent || is_first_only) return run_tile(first);
  const int unit = context.new_variable("unit");
  context.emit(For{unit, first, total, builtin(Fn::blocks) / work.cluster, false,
                   context.collect([&] { run_tile(variable(unit)); })});
}

}  // namespace samebit::ir
