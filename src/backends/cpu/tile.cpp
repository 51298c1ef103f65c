#include "backends/cpu/tile.hpp"

#include <algorithm>

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/packed_operands.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/tile_run.hpp"

namespace samebit::cpu {
namespace {

WeightBlock weights_of(const MatmulCall& call, WeightFormat format, const Tile& tile, std::int64_t k, int depth) {
  const std::int64_t strip_words = packed_format(format).words(panel_rows, call.k);
  const std::uint32_t* words = static_cast<const std::uint32_t*>(call.b.data) + tile.col / panel_rows * strip_words;
  return {words, strip_words, format, static_cast<int>(k), depth, tile.cols};
}

void write_outputs(const MatmulCall& call, const Kernels& kernels, const Tile& part, Rows sums) {
  Epilogue epilogue{.out = block_of(call.out, part),
                    .alpha = call.alpha,
                    .beta = call.beta,
                    .flushing = flushes(call.arithmetic.contract)};
  if (call.bias) epilogue.bias = block_of(*call.bias, part);
  if (call.c) epilogue.c = block_of(*call.c, part);
  kernels.finish(sums, epilogue);
}

// The sets of a first-level cache repeat with each page.
constexpr int page_floats = 1024;

// The floats, under a page, that put A half a page from B. Columns of B that are whole pages apart fill a set of the
// cache as they are read, and a line of A in the same set would push one out.
int shift_apart(const float* a, const void* b) {
  const std::uintptr_t bytes_to_b = reinterpret_cast<std::uintptr_t>(b) - reinterpret_cast<std::uintptr_t>(a);
  return static_cast<int>((bytes_to_b / sizeof(float) + page_floats / 2) % page_floats / depth_step * depth_step);
}

class MatmulSteps {
 public:
  MatmulSteps(const MatmulCall& call, Family family, const Kernels& kernels, const Tile& tile, int step)
      : call_(call),
        kernels_(kernels),
        tile_(tile),
        skinny_(family == Family::skinny),
        operands_(kernels, call.arithmetic, tile.rows, tile.cols, skinny_ ? 0 : step,
                  skinny_ ? pitch_for(step + page_floats) : packed_pitch) {
    if (skinny_) operands_.shift_a(shift_apart(operands_.a().data, call.b.data));
  }

  void begin(std::int64_t k, int depth) {
    if (!skinny_) operands_.prepare_b(call_.b.dtype, widen_b(k, depth));
  }

  void multiply(Strip strip, std::int64_t k, int depth, Rows sums, bool from_zero) {
    const Rows a = operands_.a();
    kernels_.pack_rows(block(call_.a, tile_.row + strip.row, k, strip.rows, depth), a);
    operands_.prepare_a(call_.a.dtype, strip.rows, depth);
    if (!skinny_) return operands_.multiply(sums, strip.rows, depth, from_zero, upcoming(strip, k, depth));
    const Flushing flushing(flushes(call_.arithmetic.contract));
    if (from_zero) std::fill_n(sums.data, strip.rows * sums.pitch, 0.0F);
    if (call_.packed) {
      const WeightBlock weights = weights_of(call_, *call_.packed, tile_, k, depth);
      return kernels_.weights.multiply_skinny(a, strip.rows, weights, call_.b.dtype, sums);
    }
    kernels_.multiply_skinny(a, strip.rows, block(call_.b, k, tile_.col, depth, tile_.cols), sums);
  }

  void finish(Strip strip, Rows sums) const {
    write_outputs(call_, kernels_, {tile_.batch, tile_.row + strip.row, tile_.col, strip.rows, tile_.cols}, sums);
  }

 private:
  [[nodiscard]] Block block(const MatrixView& view, std::int64_t row, std::int64_t col, int rows, int cols) const {
    return block_of(view, {tile_.batch, row, col, rows, cols});
  }

  [[nodiscard]] Block next_strip_of_a(Strip strip, std::int64_t k, int depth) const {
    const int end = strip.row + strip.rows;
    if (end < tile_.rows) return block(call_.a, tile_.row + end, k, std::min(strip_rows, tile_.rows - end), depth);
    return block(call_.a, tile_.row, k + depth, std::min(strip_rows, tile_.rows), next_depth(k, depth));
  }

  // Each strip takes its share of the block's contiguous runs.
  [[nodiscard]] Block share_of_next_b(Strip strip, std::int64_t k, int depth) const {
    if (call_.packed) return {};
    const bool by_column = call_.b.col_stride != 1;
    const int runs = by_column ? tile_.cols : next_depth(k, depth);
    const int first = runs * strip.row / tile_.rows;
    const int count = runs * (strip.row + strip.rows) / tile_.rows - first;
    return by_column ? block(call_.b, k + depth, tile_.col + first, next_depth(k, depth), count)
                     : block(call_.b, k + depth + first, tile_.col, count, tile_.cols);
  }

  [[nodiscard]] int next_depth(std::int64_t k, int depth) const {
    return static_cast<int>(std::min<std::int64_t>(depth, call_.k - k - depth));
  }

  [[nodiscard]] Upcoming upcoming(Strip strip, std::int64_t k, int depth) const {
    const bool is_last = k + depth == call_.k;
    return {next_strip_of_a(strip, k, depth),
            is_last ? block(call_.out, tile_.row + strip.row, tile_.col, strip.rows, tile_.cols)
                    : share_of_next_b(strip, k, depth)};
  }

  std::int64_t widen_b(std::int64_t k, int depth) {
    float* b = operands_.b();
    if (!call_.packed) return kernels_.pack_panels(block(call_.b, k, tile_.col, depth, tile_.cols), b);
    const Flushing flushing(flushes(call_.arithmetic.contract));
    return kernels_.weights.decode_panels(weights_of(call_, *call_.packed, tile_, k, depth), call_.b.dtype, b);
  }

  const MatmulCall& call_;
  const Kernels& kernels_;
  Tile tile_;
  bool skinny_;
  PackedOperands operands_;
};

void compute_by_definition(const MatmulCall& call, const Tile& tile) {
  for (std::int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
    for (std::int64_t col = tile.col; col < tile.col + tile.cols; ++col) {
      const float value = decode(call.out.dtype, reference_element(call, tile.batch, row, col));
      store_element(call.out.data, call.out.dtype, call.out.offset(tile.batch, row, col), value);
    }
  }
}

}  // namespace

Block block_of(const MatrixView& view, const Tile& part) {
  // An empty operand may have no memory to point into.
  const bool is_empty = part.rows == 0 || part.cols == 0;
  const std::int64_t offset = is_empty ? 0 : view.offset(part.batch, part.row, part.col) * size_of(view.dtype);
  return {
      static_cast<std::byte*>(view.data) + offset, view.dtype, view.row_stride, view.col_stride, part.rows, part.cols};
}

void compute_integer_tile(const MatmulCall& call, WeightFormat format, const Schedule& schedule, const Kernels& kernels,
                          const Tile& tile, QuantisedRows a) {
  const int pitch = pitch_for(tile.cols);
  const Rows sums{thread_scratch<float>(Scratch::task, std::size_t{1} * tile.rows * pitch), pitch};
  std::fill_n(sums.data, tile.rows * pitch, 0.0F);
  const Flushing flushing(kernels.unit_flushes);
  for (std::int64_t k = 0; k < call.k; k += schedule.k) {
    const int depth = static_cast<int>(std::min<std::int64_t>(schedule.k, call.k - k));
    QuantisedBlock* first = a.data + k / block_depth * a.block_pitch + tile.batch * call.m + tile.row;
    for (int row = 0; row < tile.rows; row += strip_rows) {
      kernels.weights.multiply_integers({first + row, a.block_pitch}, std::min(strip_rows, tile.rows - row),
                                        weights_of(call, format, tile, k, depth), {sums.row(row), pitch});
    }
  }
  write_outputs(call, kernels, tile, sums);
}

void compute_tile(const MatmulCall& call, const Schedule& schedule, const Kernels& kernels, const Tile& tile) {
  if (flushes(call.arithmetic.contract) && !kernels.unit_flushes) return compute_by_definition(call, tile);
  const TileRun run(kernels, call.arithmetic.contract, tile.rows, tile.cols, call.k,
                    piece_length(call.k, call.arithmetic.k_pieces), schedule.k);
  run.run(MatmulSteps(call, schedule.family, kernels, tile, run.step()));
}

}  // namespace samebit::cpu
