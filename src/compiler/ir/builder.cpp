#include "compiler/ir/builder.hpp"

#include <utility>

#include "compiler/ir/thread_code.hpp"

namespace samebit::ir {

Expr declare(Interface& interface, Scalar scalar) {
  Expr expr(Fn::scalar, scalar.type, static_cast<int>(interface.scalars.size()));
  interface.scalars.push_back(std::move(scalar));
  return expr;
}

int declare(Interface& interface, GlobalTensor tensor) {
  interface.tensors.push_back(std::move(tensor));
  return static_cast<int>(interface.tensors.size()) - 1;
}

Expr element_of(const Interface& interface, int tensor, std::vector<Expr> coordinates) {
  const std::vector<Expr>& extents = interface.tensors.at(tensor).extents;
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) {
    coordinates[axis] = min(coordinates[axis], extents.at(axis) - 1);
  }
  return {Fn::load, is_real(interface.tensors[tensor].dtype) ? Type::f32 : Type::i32, tensor, std::move(coordinates)};
}

int KernelBuilder::new_variable(std::string name) {
  kernel_.variables.push_back(std::move(name));
  return static_cast<int>(kernel_.variables.size()) - 1;
}

Statements KernelBuilder::collect(const Body& body) {
  Statements outer = std::exchange(current_, {});
  body();
  return std::exchange(current_, std::move(outer));
}

Expr KernelBuilder::tile_axis(std::string name, const Expr& extent, int tile) {
  kernel_.work.axes.push_back({extent, tile, new_variable(std::move(name))});
  return variable(kernel_.work.axes.back().variable);
}

std::string KernelBuilder::role(const std::string& name, int warps, int registers) {
  const int first_warp = kernel_.roles.empty() ? 0 : kernel_.roles.back().first_warp + kernel_.roles.back().warps;
  kernel_.roles.push_back({name, first_warp, warps, registers});
  return name;
}

SharedTile KernelBuilder::region(const Region& region, bool transposed) {
  kernel_.regions.push_back(region);
  return {region.name, transposed};
}

Ring KernelBuilder::ring(const std::string& name, const std::vector<SharedTile>& tiles, const std::string& producer,
                         const std::string& consumer, int prefetch) {
  Ring ring{name, {}, producer, consumer, prefetch};
  for (const SharedTile& tile : tiles) ring.regions.push_back(tile.region);
  kernel_.rings.push_back(ring);
  return ring;
}

FragmentTile KernelBuilder::fragment(const std::string& name, DType dtype, LayoutKind kind, const Tiling& tiling,
                                     int depth) {
  kernel_.fragments.push_back({name, dtype, kind, tiling, depth});
  return {name};
}

void KernelBuilder::loop(std::string name, const Expr& count, const std::function<void(const Expr&)>& body,
                         bool unrolled) {
  const int index = new_variable(std::move(name));
  add(Loop{index, count, unrolled, collect([&] { body(variable(index)); })});
}

void KernelBuilder::when(const Expr& condition, const Body& body, const Body& otherwise) {
  add(When{condition, collect(body), collect(otherwise)});
}

Expr KernelBuilder::define(std::string name, const Expr& value) {
  if (value->args.empty()) return value;
  const int id = new_variable(std::move(name));
  add(Define{id, value});
  return {Fn::variable, value->type, id};
}

void KernelBuilder::start_early(const Body& prefetches) {
  kernel_.starts_early = true;
  kernel_.prefetches = collect(prefetches);
}

void KernelBuilder::as_role(const std::string& role, const Body& body) { add(AsRole{role, collect(body)}); }

void KernelBuilder::hold(const Ring& ring, End end, const Body& body) {
  as_role(end == End::producer ? ring.producer : ring.consumer, [&] {
    add(Acquire{ring.name, end});
    body();
    add(Release{ring.name, end});
  });
}

void KernelBuilder::produce(const Ring& ring, const Body& body) { hold(ring, End::producer, body); }
void KernelBuilder::consume(const Ring& ring, const Body& body) { hold(ring, End::consumer, body); }

void KernelBuilder::map(const FragmentTile& to, std::vector<FragmentTile> operands,
                        const std::function<Expr(const Element&)>& value) {
  add(Map{to, std::move(operands), value(Element{})});
}

void KernelBuilder::per_thread(const Interface& interface, const std::function<void(ThreadCode&)>& body,
                               bool ends_fill) {
  ThreadCode code(interface, *this);
  body(code);
  PerThread statement = code.finish();
  statement.ends_fill = ends_fill;
  add(std::move(statement));
}

KernelSchedule KernelBuilder::finish() {
  kernel_.body = std::move(current_);
  return std::move(kernel_);
}

}  // namespace samebit::ir
