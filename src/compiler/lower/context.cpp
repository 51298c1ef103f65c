#include "compiler/lower/context.hpp"

#include <iterator>
#include <utility>

namespace samebit::ir {

Expr read_element(int array, DType dtype, int per_word, const Expr& index) {
  if (dtype == DType::f32) return {Fn::register_word, Type::f32, array, {index}};
  return widen(dtype, Expr(Fn::register_word, Type::i32, array, {index / per_word}) >> (index % per_word * 16));
}

Expr Registers::element(const Expr& index) const { return read_element(array, fragment.dtype, per_word(), index); }

LoweringContext::LoweringContext(const Interface& interface, const KernelSchedule& source, const Target& target,
                                 Findings& findings)
    : interface(interface),
      source(source),
      target(target),
      kernel{.name = source.name,
             .work = source.work,
             .blocks_per_multiprocessor = source.blocks_per_multiprocessor,
             .roles = source.roles,
             .regions = source.regions,
             .variables = source.variables},
      findings_(findings) {
  for (const Fragment& fragment : source.fragments) {
    if (fragment.kind == LayoutKind::own) {
      new_registers(fragment.name, fragment.dtype, fragment.depth);
      continue;
    }
    const std::optional<Layout> layout = make_layout(fragment.kind, fragment.tiling, fragment.depth);
    new_registers(fragment.name, fragment.dtype, layout ? ceil_div(layout->size() * size_of(fragment.dtype), 4) : 0);
    if (layout && fragment.tiling.instruction->is_opaque()) {
      kernel.registers.back().opaque = {fragment.tiling.instruction, fragment.kind};
    }
  }
}

void LoweringContext::attempt(const Body& body) {
  Block before = std::exchange(current_, {});
  try {
    body();
    std::swap(before, current_);
    emit_all(std::move(before));
  } catch (const Refusal& refusal) {
    findings_.add(refusal.finding.fault, refusal.finding.subject, "{}", refusal.finding.detail);
    current_ = std::move(before);
  }
}

int LoweringContext::stages_of(const Ring& ring) const {
  if (ring.regions.empty()) refuse(Fault::malformed, ring.name, "the ring has no region");
  const int stages = source.regions[region_id(ring.regions[0])].stages;
  for (const std::string& name : ring.regions) {
    if (stages < 1 || source.regions[region_id(name)].stages != stages) {
      refuse(Fault::stage_out_of_range, name, "a ring's regions need the same number of stages, at least one");
    }
  }
  return stages;
}

Registers LoweringContext::registers_of(const FragmentTile& tile) const {
  const int array = index_of(source.fragments, tile.fragment, "fragment");
  const Fragment& fragment = source.fragments[array];
  const Tiling& tiling = fragment.tiling;
  std::optional<Layout> layout = make_layout(fragment.kind, tiling, fragment.depth);
  if (!layout || layout->size() * size_of(fragment.dtype) % 4 != 0) {
    refuse(Fault::operand_mismatch, fragment.name, "its instruction does not tile {} x {} x {} over {} x {} warps",
           tiling.rows, tiling.cols, fragment.depth, tiling.warp_rows, tiling.warp_cols);
  }
  if (tiling.warps() > role->warps) {
    refuse(Fault::operand_mismatch, fragment.name, "it is spread over {} warps, and role {} has {}", tiling.warps(),
           role->name, role->warps);
  }
  return {fragment, std::move(*layout), array};
}

void LoweringContext::emit_all(Block block) {
  current_.insert(current_.end(), std::make_move_iterator(block.begin()), std::make_move_iterator(block.end()));
}

Block LoweringContext::collect(const Body& body) {
  Block outer = std::exchange(current_, {});
  body();
  return std::exchange(current_, std::move(outer));
}

int LoweringContext::new_variable(const std::string& name) {
  kernel.variables.push_back(name);
  return static_cast<int>(kernel.variables.size()) - 1;
}

int LoweringContext::new_registers(const std::string& name, DType dtype, int words) {
  kernel.registers.push_back({name, dtype == DType::f32 ? Type::f32 : Type::i32, words});
  return static_cast<int>(kernel.registers.size()) - 1;
}

Expr LoweringContext::let(const std::string& name, const Expr& value) {
  if (value->args.empty()) return value;
  const int id = new_variable(name);
  emit(Let{id, value});
  return variable(id);
}

Position<Expr> LoweringContext::let(const std::string& name, const Position<Expr>& value) {
  return {let(name + "_row", value.row), let(name + "_col", value.col)};
}

void LoweringContext::repeat(const std::string& name, int count, const std::function<void(const Expr&)>& body) {
  if (count == 1) return body(0);
  const int id = new_variable(name);
  emit(For{id, 0, count, 1, true, collect([&] { body(variable(id)); })});
}

void LoweringContext::when(const Expr& condition, const Body& body) {
  if (condition.constant().value_or(0) != 0) return body();
  emit(If{condition, collect(body), {}});
}

}  // namespace samebit::ir
