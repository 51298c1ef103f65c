#include <algorithm>
#include <numeric>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

constexpr int max_box_rows = 256;

/// Deals a tile's vectors out to the role's threads, neighbours to neighbours, so that a warp's loads coalesce.
class Chunks {
 public:
  Chunks(LoweringContext& context, const SharedView& tile, Axis along, int width)
      : context_(context),
        along_(along),
        width_(width),
        lines_(tile.extent(along == Axis::col ? Axis::row : Axis::col)),
        per_line_(tile.extent(along) / width),
        threads_(context.role->warps * warp_size),
        spreads_(along == tile.inner_axis() && per_line_ == 4 && tile.region.pitch() == 80 && lines_ % 8 == 0) {}

  [[nodiscard]] int per_thread() const { return ceil_div(lines_ * per_line_, threads_); }

  void for_each(const std::function<void(const Expr& index, const Position<Expr>&)>& body) const {
    const Expr thread = context_.let("thread", builtin(Fn::warp) * warp_size + builtin(Fn::lane));
    context_.repeat("chunk", per_thread(), [&](const Expr& index) {
      // Where whole lines go round evenly, a thread keeps its column, and the compiler can see that it does.
      const bool keeps_column = threads_ % per_line_ == 0;
      const Expr chunk = keeps_column ? thread : index * threads_ + thread;
      const Expr line =
          context_.let("line", spread(chunk / per_line_) + (keeps_column ? index * (threads_ / per_line_) : 0));
      const Expr start = context_.let("start", chunk % per_line_ * width_);
      if (lines_ * per_line_ % threads_ == 0) return body(index, oriented(along_, line, start));
      context_.when(less(line, lines_), [&] { body(index, oriented(along_, min(line, lines_ - 1), start)); });
    });
  }

 private:
  /// Eight lanes store at once. Two padded rows of 64 bytes take different banks only if they are four apart.
  [[nodiscard]] Expr spread(const Expr& line) const {
    return spreads_ ? line / 8 * 8 + line % 2 * 4 + line / 2 % 4 : line;
  }

  LoweringContext& context_;
  Axis along_;
  int width_, lines_, per_line_, threads_;
  bool spreads_;
};

void require_plain_bytes(const SharedView& to, const GlobalView& from, Format rounding, std::string_view engine) {
  if (to.region.dtype != from.tensor.dtype || !from.is_contiguous_along(to.inner_axis()) ||
      (rounding != Format::f32 && rounding != format_of(to.region.dtype))) {
    refuse(Fault::operand_mismatch, to.region.name, "{} cannot convert or transpose {}", engine, from.tensor.name);
  }
}

void fill_by_tensor_copy(LoweringContext& context, const SharedView& to, const GlobalView& from, const Copy& copy) {
  const Region& region = to.region;
  const bool rounds = copy.rounding == Format::tf32 && region.dtype == DType::f32;
  require_plain_bytes(to, from, rounds ? Format::f32 : copy.rounding, "TMA");
  const std::optional<MbarrierRef> barrier = context.regions[to.id].filled;
  if (!barrier && copy.caching != Caching::prefetch)
    refuse(Fault::malformed, region.name, "only the producer of a ring between two roles can fill it by TMA");
  if (from.tile.col_end) refuse(Fault::operand_mismatch, region.name, "TMA stops only at the end of a tensor");

  const int shares = copy.multicast ? context.source.work.cluster : 1;
  const int run = from.tile.gathered_run;
  if (run != 0 && (to.tile.transposed || region.rows / shares % run != 0)) {
    refuse(Fault::operand_mismatch, region.name, "TMA gathers whole runs of the region's own rows");
  }
  const int boxes = from.tile.layer_rows != 0 ? 1 : ceil_div(region.rows / shares, run != 0 ? run : max_box_rows);
  if (boxes == 0 || region.rows % (shares * boxes * (from.tile.layer_rows != 0 ? from.tile.layer_rows : 8)) != 0) {
    refuse(Fault::operand_mismatch, region.name, "{} rows do not split into {} shares of whole 8-row groups",
           region.rows, shares);
  }
  const int box_rows = region.rows / shares / boxes;
  const int map = tensor_map_for(context, from, to, rounds ? Format::tf32 : format_of(region.dtype), box_rows);
  const Expr first_box = shares > 1 ? builtin(Fn::cluster_rank) * boxes : 0;
  context.in_one_lane([&] {
    context.repeat("panel", region.cols / region.panel_cols(), [&](const Expr& panel) {
      context.repeat("box", boxes, [&](const Expr& box) {
        const Position<Expr> corner =
            oriented(to.inner_axis(), (first_box + box) * box_rows, panel * region.panel_cols());
        const TensorCopy source = from.box_at(corner);
        if (copy.caching == Caching::prefetch) return context.emit(TensorPrefetch{map, source.coordinates});
        context.emit(TensorCopy{map, source.coordinates, to.before_swizzle(corner), barrier, shares > 1, source.taps,
                                copy.caching == Caching::last_use});
      });
    });
  });
}

void fill_by_async_copy(LoweringContext& context, const SharedView& to, const GlobalView& from, const Copy& copy) {
  require_plain_bytes(to, from, copy.rounding, "cp.async");
  const Axis along = to.inner_axis();
  const int width = std::gcd(std::min(from.width_along(along), to.width_along(along)), to.extent(along));
  const int bytes = width * size_of(to.region.dtype);
  if (bytes < 4) refuse(Fault::misaligned, from.tensor.name, "cp.async needs an alignment of 4 bytes");
  context.regions[to.id].written_by_async_copy = true;
  Chunks(context, to, along, width).for_each([&](const Expr&, const Position<Expr>& position) {
    context.emit(AsyncCopy{to.at(position), from.at(position), bytes});
  });
}

void fill_through_registers(LoweringContext& context, const SharedView& to, const GlobalView& from, const Copy& copy) {
  const Axis along = from.is_contiguous_along(to.outer_axis()) ? to.outer_axis() : to.inner_axis();
  const int width = std::gcd(from.width_along(along), to.extent(along));
  const int store_width = std::min(width, to.width_along(along));
  const DType dtype = from.tensor.dtype;
  const int words = ceil_div(width * size_of(dtype), 4);
  const Chunks chunks(context, to, along, width);

  const std::string name = fmt::format("{}_from_{}", to.region.name, from.tensor.name);
  const std::vector<RegisterArray>& arrays = context.kernel.registers;
  const auto known = std::find_if(arrays.begin(), arrays.end(), [&](const auto& array) { return array.name == name; });
  Transit* const transit = context.transit;
  const int all_chunks = chunks.per_thread() * (transit == nullptr ? 1 : transit->sets);
  const Expr first_chunk = transit == nullptr ? 0 : transit->set * chunks.per_thread();
  const int array = known != arrays.end() ? static_cast<int>(known - arrays.begin())
                                          : context.new_registers(name, dtype, all_chunks * words);
  chunks.for_each([&](const Expr& index, const Position<Expr>& position) {
    context.emit(Load{{array, (first_chunk + index) * words}, from.at(position), width * size_of(dtype)});
  });

  // The store rounds to the region's own type anyway.
  const Format rounding = copy.rounding == format_of(to.region.dtype) ? Format::f32 : copy.rounding;
  const bool keeps_words = dtype == to.region.dtype && size_of(dtype) == 2 && rounding == Format::f32;
  const auto stored_words = [&](const Expr& first) {
    std::vector<Expr> kept;
    for (int element = 0; element < store_width; element += 2) {
      const Expr word(Fn::register_word, Type::i32, array, {(first + element) / (width / words)});
      kept.push_back(store_width == 1 ? word >> (first % (width / words) * 16) : word);
    }
    return kept;
  };
  Block stores = context.collect([&] {
    chunks.for_each([&](const Expr& index, const Position<Expr>& position) {
      const Expr start = (first_chunk + index) * width;
      for (int first = 0; first < width; first += store_width) {
        const SharedRef place = to.at(position + oriented(along, 0, first));
        if (keeps_words) {
          context.emit(Store{place, stored_words(start + first), store_width * 2});
          continue;
        }
        std::vector<Expr> values;
        for (int element = first; element < first + store_width; ++element) {
          values.push_back(rounded(rounding, read_element(array, dtype, width / words, start + element)));
        }
        context.emit(store_values(place, to.region.dtype, values));
      }
    });
  });
  if (transit == nullptr) return context.emit_all(std::move(stores));
  transit->stores.insert(transit->stores.end(), stores.begin(), stores.end());
}

}  // namespace

int tensor_map_for(LoweringContext& context, const GlobalView& global, const SharedView& shared, Format format,
                   int rows) {
  const Region& region = shared.region;
  if (region.padding_bytes != 0) refuse(Fault::illegal_swizzle, region.name, "TMA cannot pad rows");
  const int layers = global.tile.layer_rows != 0 ? rows / global.tile.layer_rows : 1;
  const Loader* loader = global.loader;
  const TensorMap map{loader != nullptr ? loader->tensor : global.id,
                      format,
                      loader != nullptr ? loader->box_axis : global.tensor_axis(shared.outer_axis()),
                      rows / layers,
                      region.panel_cols(),
                      region.swizzle_bytes,
                      layers,
                      loader != nullptr ? loader->walk : std::nullopt};
  std::vector<TensorMap>& maps = context.kernel.tensor_maps;
  const auto index = static_cast<std::size_t>(std::find(maps.begin(), maps.end(), map) - maps.begin());
  if (index == maps.size()) maps.push_back(map);
  return static_cast<int>(index);
}

void lower_shared_fill(LoweringContext& context, const SharedView& to, const GlobalView& from, const Copy& copy) {
  if (copy.engine == Engine::tensor_copy) return fill_by_tensor_copy(context, to, from, copy);
  if (copy.multicast) refuse(Fault::malformed, to.region.name, "only TMA can multicast");
  if (copy.caching != Caching::usual) refuse(Fault::malformed, to.region.name, "only TMA takes hints for the cache");
  if (context.regions[to.id].filled)
    refuse(Fault::malformed, to.region.name, "a ring between two roles is filled by TMA");
  if (copy.engine == Engine::async_copy) return fill_by_async_copy(context, to, from, copy);
  fill_through_registers(context, to, from, copy);
}

}  // namespace samebit::ir
