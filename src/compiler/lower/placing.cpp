#include "compiler/ir/builder.hpp"
#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

/// Rewrites expressions in terms of the launch's own scalars and tensors.
class Placer {
 public:
  Placer(const Placement& placement, const Expr& outermost)
      : placement_(placement), scalars_(placement.scalars(outermost)) {}

  void place(Expr& expr) const {
    expr = substitute(expr, [&](const Node& node) -> std::optional<Expr> {
      if (node.fn == Fn::scalar) return scalars_.at(node.value);
      return node.fn == Fn::load ? std::optional(placed_load(node)) : std::nullopt;
    });
  }

  void place(Statements& statements) const {
    for (Statement& statement : statements) std::visit([&](auto& kind) { place_in(kind); }, statement.kind);
  }

  template <class Range>
  void place_all(Range& expressions) const {
    for (Expr& expr : expressions) place(expr);
  }

 private:
  [[nodiscard]] Expr placed_load(const Node& load) const {
    std::vector<TileCoordinate> at;
    for (Expr coordinate : load.args) {
      place(coordinate);
      at.push_back({0, coordinate});
    }
    const Loader& loader = placement_.loaders.at(load.value);
    const Place found = loader.locate(at, [](const std::string&, const Expr& value) { return value; });
    return element_of(placement_.interface, loader.tensor, found.coordinates);
  }

  void place_in(Loop& loop) const {
    place(loop.count);
    place(loop.body);
  }
  void place_in(When& branch) const {
    place(branch.condition);
    place(branch.body);
    place(branch.otherwise);
  }
  void place_in(Define& named) const { place(named.value); }
  void place_in(AsRole& section) const { place(section.body); }
  void place_in(Copy& copy) const {
    for (Tile* tile : {&copy.to, &copy.from}) {
      auto* global = std::get_if<GlobalTile>(tile);
      if (global == nullptr) continue;
      place_all(global->origin);
      if (global->col_end) place(*global->col_end);
    }
    if (copy.value) place(*copy.value);
  }
  void place_in(Map& map) const {
    place(map.value);
    if (!map.end) return;
    place(map.end->row);
    place(map.end->col);
  }
  static void place_in(PerThread& /*code*/) {
    refuse(Fault::malformed, "placement", "thread code names its own addresses, and cannot be placed");
  }
  static void place_in(auto& /*has_no_expression*/) {}

  const Placement& placement_;
  std::vector<Expr> scalars_;
};

}  // namespace

void place_kernel(const Placement& placement, Interface& views, KernelSchedule& kernel) {
  const Placer in_tile(placement, variable(kernel.work.axes.back().variable));
  for (GlobalTensor& tensor : views.tensors) in_tile.place_all(tensor.extents);
  in_tile.place(kernel.body);
  const Placer at_launch(placement, 0);
  for (WorkAxis& axis : kernel.work.axes) at_launch.place(axis.extent);
}

Interface placed_interface(const Placement& placement, const Interface& views) {
  const Placer at_launch(placement, 0);
  Interface interface = placement.interface;
  interface.flushes = views.flushes;
  interface.reduction = views.reduction;
  if (interface.reduction) {
    at_launch.place(interface.reduction->extent);
    at_launch.place(interface.reduction->pieces);
  }
  return interface;
}

}  // namespace samebit::ir
