#include "backends/cpu/conv_tile.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "backends/cpu/packed_operands.hpp"
#include "backends/cpu/pixel_ring.hpp"
#include "backends/cpu/tile_run.hpp"

namespace samebit::cpu {
namespace {

// The matrix whose columns are the tile's.
WindowMatrix of_batch(const WindowMatrix& matrix, Family family, const Tile& tile) {
  return family == Family::depthwise ? matrix.across_groups(tile.batch) : matrix.of_group(tile.batch);
}

// What the steps of all kinds of tile share: the way out.
class OutputSteps {
 public:
  OutputSteps(const ConvProduct& product, Family family, const Kernels& kernels, const Tile& tile)
      : product_(product), kernels_(kernels), tile_(tile), out_(of_batch(product.out, family, tile)) {
    const Range along = product.is_transposed ? Range{tile.row, tile.rows} : cols();
    // Adding +0 for a missing bias changes no bit, since the epilogue does so anyway.
    std::fill_n(bias_.begin(), along.count + depth_step, 0.0F);
    if (product.bias) load(of_batch(*product.bias, family, tile), {0, 1}, along, 0, {bias_.data(), 0});
  }

  void finish(Strip strip, Rows sums) const {
    const bool by_row = product_.is_transposed;
    store_windows(*kernels_.conv, out_, rows(strip), cols(), sums, {&bias_[by_row ? strip.row : 0], by_row});
  }

 protected:
  [[nodiscard]] Range rows(Strip strip) const { return {tile_.row + strip.row, strip.rows}; }
  [[nodiscard]] Range cols() const { return {tile_.col, tile_.cols}; }
  [[nodiscard]] Range products(std::int64_t k, int depth) const { return {product_.first_k + k, depth}; }

  void load(const WindowMatrix& matrix, Range rows, Range cols, int width, Rows to) const {
    load_windows(*kernels_.conv, matrix, rows, cols, width, to);
  }

  const ConvProduct& product_;
  const Kernels& kernels_;
  Tile tile_;

 private:
  WindowMatrix out_;
  std::array<float, std::max(largest_packed.m, largest_depthwise.n) + depth_step> bias_;
};

class PackedSteps : public OutputSteps {
 public:
  PackedSteps(const ConvProduct& product, const Kernels& kernels, const Tile& tile, int step)
      : OutputSteps(product, Family::packed, kernels, tile),
        a_(product.a.of_group(tile.batch)),
        b_(product.b.of_group(tile.batch)),
        operands_(kernels, product.arithmetic, tile.rows, tile.cols, step) {}

  void begin(std::int64_t k, int depth) {
    const int width = kernels_.conv->panel_width, filled_depth = round_up(depth, depth_step);
    Rows panel{operands_.b(), width};
    for (int col = 0; col < tile_.cols; col += width, panel.data = panel.row(filled_depth)) {
      load(b_, products(k, depth), {tile_.col + col, std::min(width, tile_.cols - col)}, width, panel);
      kernels_.conv->clear({panel.row(depth), width}, filled_depth - depth, width);
    }
    operands_.prepare_b(b_.dtype, panel.data - operands_.b());
  }

  void multiply(Strip strip, std::int64_t k, int depth, Rows sums, bool from_zero) {
    load(a_, rows(strip), products(k, depth), round_up(depth, depth_step), operands_.a());
    operands_.prepare_a(a_.dtype, strip.rows, depth);
    operands_.multiply(sums, strip.rows, depth, from_zero);
  }

 private:
  WindowMatrix a_, b_;
  PackedOperands operands_;
};

class DepthwiseSteps : public OutputSteps {
 public:
  DepthwiseSteps(const ConvProduct& product, const WindowMatrix& pixels, const Kernels& kernels, const Tile& tile,
                 int step)
      : OutputSteps(product, Family::depthwise, kernels, tile),
        b_(product.b.across_groups(tile.batch)),
        b_rows_(scratch_rows(round_up(tile.cols, depth_step), step)),
        ring_(kernels, pixels, cols(), product.arithmetic.operands, {b_rows_.row(step), b_rows_.pitch}) {}

  void begin(std::int64_t k, int depth) {
    load_rounded(kernels_, b_, products(k, depth), cols(), product_.arithmetic.operands, b_rows_);
    products_ = product_.a.cols.list(products(k, depth), {}, product_places_.data());
  }

  void multiply(Strip strip, std::int64_t /*k*/, int depth, Rows sums, bool from_zero) {
    if (depth == 0) return kernels_.conv->clear(sums, strip.rows, tile_.cols);
    std::array<Place, strip_rows> places;
    multiply(product_.a.rows.list(rows(strip), product_.a.origin, places.data()), products_, b_rows_, sums, from_zero);
  }

 private:
  using Places = std::span<const Place>;

  static Rows scratch_rows(int width, int step) {
    const std::size_t count = step + 1 + PixelRing::most_pixels(width);
    return {thread_scratch<float>(Scratch::task, count * width), width};
  }

  static std::pair<std::int64_t, std::int64_t> least_and_greatest(Places places) {
    std::pair bounds(places.front().offset, places.front().offset);
    for (const Place& place : places)
      bounds = {std::min(bounds.first, place.offset), std::max(bounds.second, place.offset)};
    return bounds;
  }

  // Windows that reach over more pixels than the ring holds are halved until they do not.
  void multiply(Places rows, Places products, Rows b, Rows sums, bool from_zero) {
    const auto [first_row, last_row] = least_and_greatest(rows);
    const auto [first_product, last_product] = least_and_greatest(products);
    if (ring_.try_to_hold(first_row + first_product, last_row + last_product)) {
      const Flushing flushing(flushes(product_.arithmetic.contract));
      kernels_.conv->multiply_depthwise({rows, products, product_.a.height, product_.a.width, ring_.rows(),
                                         ring_.size(), b, sums, static_cast<int>(b.pitch), from_zero});
    } else if (last_row - first_row > last_product - first_product) {
      const std::size_t half = rows.size() / 2;
      multiply(rows.first(half), products, b, sums, from_zero);
      multiply(rows.subspan(half), products, b, {sums.row(half), sums.pitch}, from_zero);
    } else {
      const std::size_t half = products.size() / 2;
      multiply(rows, products.first(half), b, sums, from_zero);
      multiply(rows, products.subspan(half), {b.row(half), b.pitch}, sums, /*from_zero=*/false);
    }
  }

  WindowMatrix b_;
  Rows b_rows_;
  PixelRing ring_;
  std::array<Place, largest_depthwise.k> product_places_;
  Places products_;
};

// Each part stands for a piece of one product, which is its sum.
class FoldingSteps : public OutputSteps {
 public:
  FoldingSteps(const ConvProduct& product, const WindowMatrix& sums, std::int64_t part_floats, Family family,
               const Kernels& kernels, const Tile& tile)
      : OutputSteps(product, family, kernels, tile), first_(of_batch(sums, family, tile)), part_floats_(part_floats) {}

  void begin(std::int64_t part, int /*depth*/) {
    part_ = first_;
    part_.origin.offset += part * part_floats_;
  }

  void multiply(Strip strip, std::int64_t /*part*/, int /*depth*/, Rows sums, bool /*from_zero*/) const {
    load(part_, rows(strip), cols(), round_up(tile_.cols, depth_step), sums);
  }

 private:
  WindowMatrix first_, part_;
  std::int64_t part_floats_;
};

}  // namespace

void compute_conv_tile(const ConvProduct& product, int step, const Kernels& kernels, const Tile& tile) {
  const TileRun run(kernels, product.arithmetic.contract, tile.rows, tile.cols, product.k, product.piece_length, step);
  if (product.pixels) return run.run(DepthwiseSteps(product, *product.pixels, kernels, tile, run.step()));
  run.run(PackedSteps(product, kernels, tile, run.step()));
}

void fold_conv_tile(const ConvProduct& product, const WindowMatrix& sums, int parts, std::int64_t part_floats,
                    Family family, const Kernels& kernels, const Tile& tile) {
  TileRun(kernels, product.arithmetic.contract, tile.rows, tile.cols, parts, 1, 1)
      .run(FoldingSteps(product, sums, part_floats, family, kernels, tile));
}

}  // namespace samebit::cpu
