#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

/// Gives the operand of the instruction at a k step and a row repeat.
using OperandAt = std::function<MmaOperand(const Expr& step, const Expr& repeat)>;

OperandAt register_operand(const LoweringContext& context, const FragmentTile& tile, const Tiling& tiling, Axis side,
                           int depth) {
  const MmaInstruction& instruction = *tiling.instruction;
  const Registers operand = context.registers_of(tile);
  const Fragment& fragment = operand.fragment;
  const bool is_a = side == Axis::row;
  if (fragment.kind != (is_a ? LayoutKind::operand_a : LayoutKind::operand_b) || fragment.tiling != tiling ||
      fragment.depth != depth || fragment.dtype != storage_of(instruction.operands)) {
    refuse(Fault::operand_mismatch, fragment.name, "{} needs a {} operand {} of depth {}, tiled like its sum",
           instruction.name, name_of(instruction.operands), is_a ? 'A' : 'B', depth);
  }
  const int words = operand_words(instruction, is_a ? instruction.a : instruction.b);
  return [words, array = operand.array, repeats = tiling.repeats(side)](const Expr& step, const Expr& repeat) {
    return RegisterRef{array, (step * repeats + repeat) * words};
  };
}

OperandAt shared_operand(LoweringContext& context, const SharedTile& tile, const Tiling& tiling, Axis side) {
  const MmaInstruction& instruction = *tiling.instruction;
  const SharedView view(context, tile);
  const Region& region = view.region;
  if (!instruction.is_asynchronous() || region.dtype != storage_of(instruction.operands)) {
    refuse(Fault::operand_mismatch, region.name, "{} cannot read {} from shared memory", instruction.name,
           name_of(region.dtype));
  }
  context.regions[view.id].read_by_wgmma = true;
  const Expr warp = builtin(Fn::warp);
  const Expr first_row =
      side == Axis::row
          ? warp / instruction.warps % (tiling.warp_rows / instruction.warps) * (instruction.warps * instruction.m)
          : warp / tiling.warp_rows % tiling.warp_cols * (tiling.cols / tiling.warp_cols);
  const int repeat_rows = side == Axis::row ? instruction.m * tiling.warp_rows : 0;
  return [view, first_row, repeat_rows, k = instruction.k](const Expr& step, const Expr& repeat) {
    const Region& of = view.region;
    SharedRef start = view.before_swizzle({first_row + repeat * repeat_rows, step * k});
    // With the warpgroup's share apart, its descriptors differ by constants.
    if (!view.tile.transposed && !view.tile.repeats && !first_row.constant())
      start.offset = base(first_row * of.pitch()) + view.before_swizzle({repeat * repeat_rows, step * k}).offset;
    return SharedOperand{start, view.tile.transposed, of.swizzle_bytes, of.panel_bytes(), 8 * of.pitch()};
  };
}

OperandAt operand(LoweringContext& context, const Tile& tile, const Fragment& sum, Axis side, int depth) {
  if (const auto* shared = std::get_if<SharedTile>(&tile)) return shared_operand(context, *shared, sum.tiling, side);
  if (const auto* held = std::get_if<FragmentTile>(&tile))
    return register_operand(context, *held, sum.tiling, side, depth);
  refuse(Fault::operand_mismatch, sum.name, "no instruction multiplies straight from global memory");
}

}  // namespace

void lower_mma(LoweringContext& context, const Mma& mma) {
  const Registers sum = context.registers_of(mma.sum);
  const Tiling& tiling = sum.fragment.tiling;
  const MmaInstruction& instruction = *tiling.instruction;
  if (sum.fragment.kind != LayoutKind::accumulator || sum.fragment.dtype != DType::f32 || mma.depth <= 0 ||
      mma.depth % instruction.k != 0 || tiling.warp_rows % instruction.warps != 0) {
    refuse(Fault::operand_mismatch, sum.fragment.name,
           "{} needs an f32 accumulator, a depth in steps of {}, and a multiple of {} warps down the rows",
           instruction.name, instruction.k, instruction.warps);
  }
  const OperandAt a = operand(context, mma.a, sum.fragment, Axis::row, mma.depth);
  const OperandAt b = operand(context, mma.b, sum.fragment, Axis::col, mma.depth);
  const int rows = tiling.repeats(Axis::row);
  const int cols = tiling.repeats(Axis::col);
  if (!instruction.is_asynchronous()) {
    if (mma.from_zero) lower_map(context, Map{mma.sum, {}, real(0)});
    return context.repeat("slab", mma.depth / instruction.k, [&](const Expr& step) {
      context.emit(Multiply{&instruction, {sum.array, 0}, a(step, 0), b(step, 0), rows, cols});
    });
  }
  const auto issue = [&](const Expr& step, bool from_zero) {
    context.repeat("band", rows, [&](const Expr& repeat) {
      const RegisterRef band{sum.array, repeat * (cols * sum_words(instruction))};
      context.emit(Multiply{&instruction, band, a(step, repeat), b(step, 0), 1, cols, from_zero});
    });
  };
  context.emit(Fence{FenceKind::mma_registers});
  const int first = mma.from_zero ? 1 : 0;
  if (mma.from_zero) issue(0, true);
  if (const int rest = mma.depth / instruction.k - first; rest > 0)
    context.repeat("slab", rest, [&](const Expr& step) { issue(step + first, false); });
  context.emit(Commit{Queue::products});
}

}  // namespace samebit::ir
