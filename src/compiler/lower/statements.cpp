#include <algorithm>
#include <utility>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

bool synchronizes(const Statements& statements) {
  return std::any_of(statements.begin(), statements.end(), [](const Statement& statement) {
    return std::visit(
        Overloaded{[](const Synchronize&) { return true; }, [](const Loop& loop) { return synchronizes(loop.body); },
                   [](const AsRole& section) { return synchronizes(section.body); },
                   [](const When& when) { return synchronizes(when.body) || synchronizes(when.otherwise); },
                   [](const auto&) { return false; }},
        statement.kind);
  });
}

bool divides_by_variable(const Expr& expr) {
  bool found = false;
  for_each_node(expr, [&](const Node& node) { found |= node.fn == Fn::divide && !node.args[1].constant(); });
  return found;
}

}  // namespace

Block PipelineLowering::lower_role(const Role& role) {
  context_.role = &role;
  context_.regions.assign(context_.source.regions.size(), {});
  in_role_ = context_.source.roles.size() == 1;
  Block tile = context_.collect([&] { lower(context_.source.body); });
  Block setup = std::exchange(context_.role_setup, {});
  Block teardown = std::exchange(context_.role_teardown, {});
  if (tile.empty()) return {};
  return context_.collect([&] {
    context_.emit_all(std::move(setup));
    lower_work_map(context_, std::move(tile));
    context_.emit_all(std::move(teardown));
  });
}

void PipelineLowering::start_early() {
  if (!context_.source.starts_early) return;
  std::vector<Block> prefetches;
  for (const Role& role : context_.source.roles) {
    context_.role = &role;
    in_role_ = context_.source.roles.size() == 1;
    // A prefetch takes only its shape from a region, so any stage will do.
    context_.regions.assign(context_.source.regions.size(), {.stage = 0});
    Block tile = context_.collect([&] { lower(context_.source.prefetches); });
    prefetches.push_back(context_.collect([&] {
      if (tile.empty()) return;
      context_.when(equal(builtin(Fn::warp), 0), [&] { lower_work_map(context_, std::move(tile), true); });
    }));
  }
  lower_early_start(context_, std::move(prefetches));
}

void PipelineLowering::lower(const Statements& statements) {
  for (const Statement& statement : statements) context_.attempt([&] { lower(statement); });
}

void PipelineLowering::loop(const Loop& statement) {
  // Such a loop is a pipeline made by hand, and as deep as a region has stages.
  if (!statement.count.constant() && synchronizes(statement.body)) {
    int depth = 1;
    for (const Region& region : context_.source.regions) depth = std::max(depth, region.stages);
    context_.kernel.pipelined_loops.push_back({statement.count, depth});
  }
  ++loop_depth_;
  Block body = context_.collect([&] { lower(statement.body); });
  --loop_depth_;
  if (body.empty()) return;
  // NVRTC reads the scalars again after each barrier, so it would divide again in every trip.
  const Expr count = divides_by_variable(statement.count) ? context_.let("trips", statement.count) : statement.count;
  context_.emit(For{statement.variable, 0, count, 1, statement.unrolled, std::move(body)});
}

void PipelineLowering::lower(const Statement& statement) {
  if (const auto* repeated = std::get_if<Loop>(&statement.kind)) return loop(*repeated);
  if (const auto* named = std::get_if<Define>(&statement.kind))
    return context_.emit(Let{named->variable, named->value});
  if (const auto* branch = std::get_if<When>(&statement.kind)) {
    If op{branch->condition, context_.collect([&] { lower(branch->body); }),
          context_.collect([&] { lower(branch->otherwise); })};
    if (!op.body.empty() || !op.otherwise.empty()) context_.emit(std::move(op));
    return;
  }
  if (const auto* section = std::get_if<AsRole>(&statement.kind)) {
    if (&context_.source.roles[context_.role_id(section->role)] != context_.role) return;
    const bool was_in_role = std::exchange(in_role_, true);
    lower(section->body);
    in_role_ = was_in_role;
    return;
  }
  if (!in_role_) refuse(Fault::malformed, context_.source.name, "a statement belongs to none of the roles");
  std::visit(Overloaded{[&](const Acquire& kind) { acquire(kind); }, [&](const Release& kind) { release(kind); },
                        [&](const Copy& kind) { copy(kind); }, [&](const Mma& kind) { lower_mma(context_, kind); },
                        [&](const MmaWait& kind) {
                          context_.emit(Wait{Queue::products, kind.pending});
                        },
                        [&](const Map& kind) { lower_map(context_, kind); },
                        [&](const Reduce& kind) { lower_reduce(context_, kind); },
                        [&](const PerThread& kind) { lower_per_thread(context_, kind); },
                        [&](const Synchronize& kind) {
                          context_.emit(Barrier{kind.within_warp ? Scope::warp : Scope::block});
                        },
                        [](const auto&) {}},
             statement.kind);
}

void PipelineLowering::copy(const Copy& statement) {
  const auto* to_fragment = std::get_if<FragmentTile>(&statement.to);
  const auto* from_fragment = std::get_if<FragmentTile>(&statement.from);
  const auto* to_shared = std::get_if<SharedTile>(&statement.to);
  const auto* from_global = std::get_if<GlobalTile>(&statement.from);
  if (to_shared != nullptr && from_global != nullptr) {
    return lower_shared_fill(context_, SharedView(context_, *to_shared), GlobalView(context_, *from_global), statement);
  }
  const bool is_staged = statement.engine == Engine::tensor_copy && std::holds_alternative<GlobalTile>(statement.to);
  if ((to_fragment == nullptr) == (from_fragment == nullptr) || (statement.engine != Engine::threads && !is_staged) ||
      statement.rounding != Format::f32 || statement.multicast) {
    refuse(Fault::malformed, context_.role->name, "no engine makes this copy");
  }
  const Registers registers = context_.registers_of(to_fragment != nullptr ? *to_fragment : *from_fragment);
  const bool is_opaque = registers.fragment.tiling.instruction->is_opaque();
  if (statement.value && (!is_opaque || to_fragment != nullptr)) {
    refuse(Fault::malformed, registers.fragment.name, "only an opaque fragment changes on its way out; use a map");
  }
  if (to_fragment != nullptr)
    return (is_opaque ? lower_opaque_load : lower_fragment_load)(context_, registers, statement.from);
  (is_opaque ? lower_opaque_store : lower_fragment_store)(context_, registers, statement);
}

}  // namespace samebit::ir
