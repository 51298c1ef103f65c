#include "compiler/ir/layout.hpp"

#include <numeric>

namespace samebit::ir {
namespace {

void append(Digits& digits, const Digits& more) {
  for (const Digit& digit : more) {
    if (digit.extent > 1) digits.push_back(digit);
  }
}

int lanes_along(const Tiling& tiling, Axis axis) {
  if (tiling.instruction->unit != MmaUnit::thread) return 1;
  return axis == Axis::row ? tiling.lane_rows : warp_size / tiling.lane_rows;
}

/// The digits that spread one axis of the product over instructions, lanes and warps.
struct Side {
  Digits elements;
  Digit lanes, warps;

  /// The same side as the rows of an operand, or as no axis of it at all.
  [[nodiscard]] Side as_rows(bool is_present) const {
    Side side = *this;
    for (Digit& digit : side.elements) digit.axis = Axis::row;
    side.lanes.axis = side.warps.axis = Axis::row;
    if (!is_present) side = {{}, {lanes.extent, Axis::row, 0}, {warps.extent, Axis::row, 0}};
    return side;
  }
};

Side side_of(const Tiling& tiling, Axis axis) {
  const MmaInstruction& instruction = *tiling.instruction;
  const int repeats = tiling.repeats(axis);
  const int warps = axis == Axis::row ? tiling.warp_rows : tiling.warp_cols;
  const int lanes = lanes_along(tiling, axis);
  if (instruction.unit == MmaUnit::thread) {
    // Runs of four, with neighbouring lanes side by side, make 16-byte loads that no two lanes bank-conflict on.
    const int run = tiling.interleaves && axis == Axis::col ? 1 : std::gcd(repeats, 4);
    return {{{run, axis, 1}, {repeats / run, axis, run * lanes}}, {lanes, axis, run}, {warps, axis, repeats * lanes}};
  }
  // Warps take turns down the rows, as the four of a warpgroup must. Across, one wgmma covers a warp's whole share.
  if (axis == Axis::row) return {{{repeats, axis, instruction.m * warps}}, {1, axis, 0}, {warps, axis, instruction.m}};
  return {{{repeats, axis, instruction.n}}, {1, axis, 0}, {warps, axis, repeats * instruction.n}};
}

Layout combine(const RegisterLayout& inner, const Side& rows, const Side& cols) {
  Layout layout{inner.elements, inner.lanes, {}};
  append(layout.elements, cols.elements);
  append(layout.elements, rows.elements);
  append(layout.lanes, {cols.lanes, rows.lanes});
  append(layout.warps, {rows.warps, cols.warps});
  return layout;
}

Layout without_columns(Layout layout) {
  std::erase_if(layout.elements, [](const Digit& digit) { return digit.axis == Axis::col; });
  for (Digits* digits : {&layout.lanes, &layout.warps}) {
    for (Digit& digit : *digits) {
      if (digit.axis == Axis::col) digit.stride = 0;
    }
  }
  return layout;
}

}  // namespace

int Tiling::repeats(Axis axis) const {
  if (instruction == nullptr || lane_rows <= 0 || warp_size % lane_rows != 0) return 0;
  const int extent = axis == Axis::row ? rows : cols;
  const int step =
      lanes_along(*this, axis) * (axis == Axis::row ? instruction->m * warp_rows : instruction->n * warp_cols);
  return step > 0 && extent > 0 && extent % step == 0 ? extent / step : 0;
}

int extent_of(const Digits& digits) {
  int extent = 1;
  for (const Digit& digit : digits) extent *= digit.extent;
  return extent;
}

int Layout::size() const { return extent_of(elements); }

int Layout::run_along(Axis axis) const {
  return !elements.empty() && elements[0].axis == axis && elements[0].stride == 1 ? elements[0].extent : 1;
}

Position<Expr> Layout::thread_offset() const {
  return offset_of(warps, builtin(Fn::warp)) + offset_of(lanes, builtin(Fn::lane));
}

Expr Layout::element_at(const Position<Expr>& offset) const {
  Expr index = 0;
  int weight = 1;
  for (const Digit& digit : elements) {
    index = index + offset[digit.axis] / digit.stride % digit.extent * weight;
    weight *= digit.extent;
  }
  return index;
}

std::optional<Layout> make_layout(LayoutKind kind, const Tiling& tiling, int depth) {
  if (kind == LayoutKind::own || tiling.repeats(Axis::row) == 0 || tiling.repeats(Axis::col) == 0) return std::nullopt;
  const MmaInstruction& instruction = *tiling.instruction;
  const Side rows = side_of(tiling, Axis::row);
  const Side cols = side_of(tiling, Axis::col);
  if (kind == LayoutKind::accumulator) return combine(instruction.d, rows, cols);
  if (kind == LayoutKind::row_vector && instruction.is_opaque()) return std::nullopt;
  if (kind == LayoutKind::row_vector) return without_columns(combine(instruction.d, rows, cols));

  const bool is_a = kind == LayoutKind::operand_a;
  if (depth <= 0 || depth % instruction.k != 0 || (!is_a && instruction.is_asynchronous())) return std::nullopt;
  Layout layout = combine(is_a ? instruction.a : instruction.b, rows.as_rows(is_a), cols.as_rows(!is_a));
  append(layout.elements, {{depth / instruction.k, Axis::col, instruction.k}});
  return layout;
}

}  // namespace samebit::ir
