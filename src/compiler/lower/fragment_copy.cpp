#include <algorithm>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

template <class View>
int vector_width(const Layout& layout, const View& view) {
  return std::max(std::min(layout.run_along(Axis::row), view.width_along(Axis::row)),
                  std::min(layout.run_along(Axis::col), view.width_along(Axis::col)));
}

void require_same_type(const Registers& to, DType dtype) {
  if (to.fragment.dtype != dtype) {
    refuse(Fault::operand_mismatch, to.fragment.name, "a load cannot turn {} into {}; use a map", name_of(dtype),
           name_of(to.fragment.dtype));
  }
}

template <class View>
void load_vectors(LoweringContext& context, const Registers& to, const View& from) {
  const int width = vector_width(to.layout, from);
  if (width < to.per_word()) refuse(Fault::operand_mismatch, to.fragment.name, "its pairs are not adjacent in memory");
  const Position<Expr> thread = context.let("thread", to.layout.thread_offset());
  context.repeat("vector", to.layout.size() / width, [&](const Expr& index) {
    const Position<Expr> position = thread + offset_of(to.layout.elements, index * width);
    context.emit(
        Load{{to.array, index * (width / to.per_word())}, from.at(position), width * size_of(to.fragment.dtype)});
  });
}

/// The most matrices for one ldmatrix: each group of words must lie like the first.
int matrices_at_once(const Registers& to) {
  const int words = to.layout.size() / to.per_word();
  const auto place = [&](int word) { return offset_of(to.layout.elements, word * to.per_word()); };
  for (int count = 4; count > 1; count /= 2) {
    bool fits = words % count == 0;
    for (int word = 0; fits && word < words; ++word) {
      const Position<int> expected = place(word - word % count) + place(word % count);
      fits = place(word).row == expected.row && place(word).col == expected.col;
    }
    if (fits) return count;
  }
  return 1;
}

void load_matrices(LoweringContext& context, const Registers& to, const SharedView& from) {
  const int count = matrices_at_once(to);
  const Expr lane = builtin(Fn::lane);
  const Position<Expr> thread =
      context.let("thread", offset_of(to.layout.warps, builtin(Fn::warp)) + oriented(from.inner_axis(), lane % 8, 0) +
                                offset_of(to.layout.elements, lane / 8 % count * to.per_word()));
  context.repeat("group", to.layout.size() / to.per_word() / count, [&](const Expr& group) {
    const Position<Expr> position = thread + offset_of(to.layout.elements, group * (count * to.per_word()));
    context.emit(LoadMatrices{{to.array, group * count}, from.at(position), count, from.tile.transposed});
  });
}

bool suits_ldmatrix(const Registers& to, const SharedView& from) {
  const MmaInstruction& instruction = *to.fragment.tiling.instruction;
  const bool is_operand = to.fragment.kind == LayoutKind::operand_a || to.fragment.kind == LayoutKind::operand_b;
  return is_operand && instruction.unit != MmaUnit::thread && from.region.pitch() % 16 == 0 &&
         size_of(instruction.operands) == size_of(to.fragment.dtype) &&
         (!from.tile.transposed || instruction.can_transpose_shared());
}

/// Stores `count` elements from `first` on, as if the first of them sat at `thread`.
template <class View>
void store_vectors(LoweringContext& context, const Registers& from, const View& to, DType dtype,
                   const Position<Expr>& thread, const Expr& first, int count) {
  const int width = vector_width(from.layout, to);
  const Position<Expr> base = context.let("thread", thread);
  context.repeat("vector", count / width, [&](const Expr& index) {
    std::vector<Expr> values;
    values.reserve(width);
    for (int element = 0; element < width; ++element) values.push_back(from.element(first + index * width + element));
    context.emit(store_values(to.at(base + offset_of(from.layout.elements, index * width)), dtype, values));
  });
}

int staging_counter(LoweringContext& context, int region) {
  std::optional<int>& counter = context.regions[region].staging_counter;
  if (!counter) {
    counter = context.new_variable("staging_slot");
    context.role_setup.push_back({Let{*counter, 0, context.source.regions[region].stages}});
    // Shared memory must outlive the stores that read it.
    context.role_teardown.push_back({If{builtin(Fn::elected), {{Wait{Queue::stores, 0}}}, {}}});
  }
  return *counter;
}

// Each warp stages and stores its own 16 rows, so no warp waits for another.
void store_by_tensor_copy(LoweringContext& context, const Registers& from, const GlobalView& to,
                          const std::string& name) {
  const int counter = staging_counter(context, context.region_id(name));
  const SharedTile tile{.region = name, .stage = variable(counter)};
  const SharedView staging(context, tile);
  const Region& region = staging.region;
  const Tiling& tiling = from.fragment.tiling;
  const int rows = tiling.instruction->m;
  if (from.fragment.kind != LayoutKind::accumulator || tiling.instruction->unit == MmaUnit::thread ||
      region.dtype != to.tensor.dtype || region.rows != rows * context.role->warps ||
      region.cols != region.panel_cols() || tiling.cols / tiling.warp_cols % region.cols != 0 ||
      !to.is_contiguous_along(Axis::col) || to.tile.col_end || to.tile.gathered_run != 0) {
    refuse(Fault::operand_mismatch, name,
           "staging needs 16 rows for each warp, and one panel that divides its columns");
  }
  const int map = tensor_map_for(context, to, staging, format_of(region.dtype), rows);
  const int per_box = rows * region.cols / warp_size;
  const Position<Expr> own_rows{builtin(Fn::warp) * rows, 0};
  const Position<Expr> warp = context.let("warp", offset_of(from.layout.warps, builtin(Fn::warp)));
  context.repeat("box", from.layout.size() / per_box, [&](const Expr& box) {
    context.in_one_lane([&] { context.emit(Wait{Queue::stores, region.stages - 1}); });
    context.emit(Barrier{Scope::warp});
    store_vectors(context, from, staging, region.dtype, own_rows + offset_of(from.layout.lanes, builtin(Fn::lane)),
                  box * per_box, per_box);
    context.emit(Fence{FenceKind::async_proxy});
    context.emit(Barrier{Scope::warp});
    context.in_one_lane([&] {
      const TensorCopy corner = to.box_at(warp + offset_of(from.layout.elements, box * per_box));
      context.emit(TensorCopy{map, corner.coordinates, staging.before_swizzle(own_rows)});
      context.emit(Commit{Queue::stores});
    });
    context.emit(Advance{counter, region.stages});
  });
}

}  // namespace

void lower_fragment_load(LoweringContext& context, const Registers& to, const Tile& from) {
  if (const auto* global = std::get_if<GlobalTile>(&from)) {
    const GlobalView view(context, *global);
    require_same_type(to, view.tensor.dtype);
    return load_vectors(context, to, view);
  }
  const SharedView view(context, std::get<SharedTile>(from));
  require_same_type(to, view.region.dtype);
  context.regions[view.id].read_by_threads = true;
  if (suits_ldmatrix(to, view)) return load_matrices(context, to, view);
  load_vectors(context, to, view);
}

void lower_fragment_store(LoweringContext& context, const Registers& from, const Copy& copy) {
  if (const auto* global = std::get_if<GlobalTile>(&copy.to)) {
    const GlobalView view(context, *global);
    if (copy.engine == Engine::tensor_copy) return store_by_tensor_copy(context, from, view, copy.staging);
    return store_vectors(context, from, view, view.tensor.dtype, from.layout.thread_offset(), 0, from.layout.size());
  }
  const SharedView view(context, std::get<SharedTile>(copy.to));
  store_vectors(context, from, view, view.region.dtype, from.layout.thread_offset(), 0, from.layout.size());
}

}  // namespace samebit::ir
