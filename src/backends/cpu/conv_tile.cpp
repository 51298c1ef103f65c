#include "backends/cpu/conv_tile.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/packed_operands.hpp"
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
  DepthwiseSteps(const ConvProduct& product, const Kernels& kernels, const Tile& tile, int step)
      : OutputSteps(product, Family::depthwise, kernels, tile),
        b_(product.b.across_groups(tile.batch)),
        width_(round_up(tile.cols, kernels.conv->panel_width)),
        b_rows_{thread_scratch<float>(Scratch::task, std::size_t{1} * (step + std::max(step, strip_rows)) * width_),
                width_},
        a_rows_{b_rows_.row(step), width_} {}

  void begin(std::int64_t k, int depth) const { widen(b_, products(k, depth), b_rows_); }

  // A has three axes here. It is loaded a slice at a time, along the groups and the longer of the other two.
  void multiply(Strip strip, std::int64_t k, int depth, Rows sums, bool from_zero) const {
    if (from_zero) kernels_.conv->clear(sums, strip.rows, width_);
    if (strip.rows >= depth) {
      for (int i = 0; i < depth; ++i) {
        add_slice(product_.a.across_groups(product_.first_k + k + i), rows(strip), {b_rows_.row(i), 0}, sums);
      }
      return;
    }
    const WindowMatrix by_k = product_.a.transposed();
    for (int i = 0; i < strip.rows; ++i) {
      add_slice(by_k.across_groups(rows(strip).first + i), products(k, depth), b_rows_, {sums.row(i), 0});
    }
  }

 private:
  void widen(const WindowMatrix& matrix, Range rows, Rows to) const {
    load(matrix, rows, cols(), width_, to);
    const Format operands = product_.arithmetic.operands;
    if (needs_rounding(matrix.dtype, operands)) kernels_.round(operands, to.data, rows.count * to.pitch);
  }

  void add_slice(const WindowMatrix& a, Range rows, Rows b, Rows sums) const {
    widen(a, rows, a_rows_);
    const Flushing flushing(flushes(product_.arithmetic.contract));
    kernels_.conv->multiply_lanes(a_rows_, b, sums, rows.count, width_);
  }

  WindowMatrix b_;
  int width_;
  Rows b_rows_, a_rows_;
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

void compute_conv_tile(const ConvProduct& product, const Schedule& schedule, const Kernels& kernels, const Tile& tile) {
  const TileRun run(kernels, product.arithmetic.contract, tile.rows, tile.cols, product.k, product.piece_length,
                    schedule.k);
  if (schedule.family == Family::depthwise) return run.run(DepthwiseSteps(product, kernels, tile, run.step()));
  run.run(PackedSteps(product, kernels, tile, run.step()));
}

void fold_conv_tile(const ConvProduct& product, const WindowMatrix& sums, int parts, std::int64_t part_floats,
                    Family family, const Kernels& kernels, const Tile& tile) {
  TileRun(kernels, product.arithmetic.contract, tile.rows, tile.cols, parts, 1, 1)
      .run(FoldingSteps(product, sums, part_floats, family, kernels, tile));
}

}  // namespace samebit::cpu
