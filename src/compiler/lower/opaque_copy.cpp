#include <algorithm>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

OpaqueMatrix matrix_of(const Registers& registers) {
  return {registers.fragment.tiling.instruction, registers.fragment.kind};
}

/// Where matrix `index` of the warp's share starts in the fragment's tile.
Position<Expr> corner_of(const Registers& registers, const Expr& index) {
  return offset_of(registers.layout.warps, builtin(Fn::warp)) +
         offset_of(registers.layout.elements, index * extent_of(matrix_of(registers).layout().elements));
}

int count_matrices(const Registers& registers) {
  return registers.layout.size() / extent_of(matrix_of(registers).layout().elements);
}

void move_matrices(LoweringContext& context, const Registers& registers, const SharedTile& tile, bool stores) {
  const SharedView view(context, tile);
  context.repeat("matrix", count_matrices(registers), [&](const Expr& index) {
    const RegisterRef matrix{registers.array, index * matrix_of(registers).words()};
    context.emit(MoveMatrix{matrix, view.at(corner_of(registers, index)), tile.transposed, stores});
  });
}

/// Reads each lane's run of the matrix that its warp has staged, applies the copy's value, and stores the run.
void store_staged_run(LoweringContext& context, const OpaqueMatrix& matrix, int array, const SharedView& staging,
                      const GlobalView& to, const Copy& copy, const Position<Expr>& corner) {
  const int run = matrix.words();
  const Position<Expr> lane = context.let("run", offset_of(matrix.layout().lanes, builtin(Fn::lane)));
  const int read = std::min(run, staging.width_along(Axis::col));
  for (int first = 0; first < run; first += read) {
    context.emit(Load{{array, first}, staging.at(lane + Position<Expr>{0, first}), read * 4});
  }
  const Position<Expr> start = context.let("start", corner + lane);
  const auto element = [&](const Expr& index) { return read_element(array, DType::f32, 1, index); };
  if (copy.value) {
    context.repeat("element", run, [&](const Expr& index) {
      context.emit(SetRegister{{array, index}, substitute(*copy.value, [&](const Node& node) -> std::optional<Expr> {
                                 if (node.fn == Fn::row) return start.row;
                                 if (node.fn == Fn::col) return start.col + index;
                                 if (node.fn == Fn::operand && node.value == 0) return element(index);
                                 return std::nullopt;
                               })});
    });
  }
  const int width = std::min(run, to.width_along(Axis::col));
  context.repeat("vector", run / width, [&](const Expr& index) {
    std::vector<Expr> values;
    values.reserve(width);
    for (int offset = 0; offset < width; ++offset) values.push_back(element(index * width + offset));
    context.emit(store_values(to.at(start + Position<Expr>{0, index * width}), to.tensor.dtype, values));
  });
}

}  // namespace

void lower_opaque_load(LoweringContext& context, const Registers& to, const Tile& from) {
  const auto* tile = std::get_if<SharedTile>(&from);
  if (tile == nullptr)
    refuse(Fault::operand_mismatch, to.fragment.name, "an opaque fragment is loaded from shared memory");
  context.regions[context.region_id(tile->region)].read_by_threads = true;
  move_matrices(context, to, *tile, /*stores=*/false);
}

// One matrix at a time, so that the staging region takes little from the operands' share of shared memory.
void lower_opaque_store(LoweringContext& context, const Registers& from, const Copy& copy) {
  const OpaqueMatrix matrix = matrix_of(from);
  const int warps = from.fragment.tiling.warps();
  if (const auto* shared = std::get_if<SharedTile>(&copy.to); shared != nullptr && matrix.is_sum() && !copy.value)
    return move_matrices(context, from, *shared, /*stores=*/true);
  const auto* global = std::get_if<GlobalTile>(&copy.to);
  if (global == nullptr || !matrix.is_sum() || copy.staging.empty() || copy.engine != Engine::threads ||
      (copy.value && (*copy.value)->type != Type::f32)) {
    refuse(Fault::operand_mismatch, from.fragment.name,
           "an opaque fragment is stored as a sum, by threads, through a staging region, to a tensor");
  }
  const GlobalView to(context, *global);
  const SharedTile own{.region = copy.staging, .origin = {builtin(Fn::warp) % warps * matrix.rows(), 0}};
  const SharedView staging(context, own);
  const int array = context.new_registers(from.fragment.name + "_run", DType::f32, matrix.words());

  // The barriers stay outside the branches, since they may have to span the block.
  const Expr holds = warps == context.role->warps ? 1 : less(builtin(Fn::warp), warps);
  const Barrier barrier{context.target.has_warp_scope() || context.role->warps == 1 ? Scope::warp : Scope::block};
  const int count = count_matrices(from);
  context.repeat("matrix", count, [&](const Expr& index) {
    context.when(holds, [&] {
      context.emit(MoveMatrix{{from.array, index * matrix.words()}, staging.at({}), false, true});
    });
    context.emit(barrier);
    context.when(holds, [&] { store_staged_run(context, matrix, array, staging, to, copy, corner_of(from, index)); });
    if (count > 1 || context.source.work.persistent) context.emit(barrier);
  });
}

}  // namespace samebit::ir
