#include "backends/cpu/tile.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/scratch.hpp"

namespace samebit::cpu {
namespace {

// An odd number of cache lines, so that a column of rows does not crowd one set of the cache.
int pitch_for(int floats) { return round_up(floats, col_step) + depth_step; }

WeightBlock weights_of(const MatmulCall& call, WeightFormat format, const Tile& tile, std::int64_t k, int depth) {
  const std::int64_t strip_words = packed_format(format).words(panel_rows, call.k);
  const std::uint32_t* words = static_cast<const std::uint32_t*>(call.b.data) + tile.col / panel_rows * strip_words;
  return {words, strip_words, format, static_cast<int>(k), depth, tile.cols};
}

void finish(const MatmulCall& call, const Kernels& kernels, const Tile& part, Rows sums) {
  Epilogue epilogue{.out = block_of(call.out, part),
                    .alpha = call.alpha,
                    .beta = call.beta,
                    .flushing = flushes(call.arithmetic.contract)};
  if (call.bias) epilogue.bias = block_of(*call.bias, part);
  if (call.c) epilogue.c = block_of(*call.c, part);
  kernels.finish(sums, epilogue);
}

class TileRun {
 public:
  TileRun(const MatmulCall& call, const Schedule& schedule, const Kernels& kernels, const Tile& tile)
      : call_(call),
        kernels_(kernels),
        tile_(tile),
        skinny_(schedule.family == Family::skinny),
        piece_length_(piece_length(call.k, call.arithmetic.k_pieces)),
        pieces_(call.k == 0 ? 1 : static_cast<unsigned>(ceil_div(call.k, piece_length_))),
        step_(static_cast<int>(std::min<std::int64_t>(schedule.k, piece_length_))),
        // When one step covers K, a strip is finished before the next begins, and all can share their sums.
        sum_rows_(step_ >= call.k ? std::min(tile.rows, strip_rows) : tile.rows) {
    if (uses_matrix_unit(call.arithmetic.contract)) {
      unit_ = UnitOperands{.unit = matrix_unit(call.arithmetic.contract, call.arithmetic.operands)};
    }
    lay_out_scratch();
  }

  void run() {
    for (unsigned piece = 0; piece < pieces_; ++piece) {
      const std::int64_t first = piece * piece_length_;
      const std::int64_t end = std::min(first + piece_length_, call_.k);
      std::int64_t k = first;
      do {
        const int depth = static_cast<int>(std::min<std::int64_t>(step_, end - k));
        if (!skinny_) pack_b(k, depth);
        for (int row = 0; row < tile_.rows; row += strip_rows) {
          const Strip strip{row, std::min(strip_rows, tile_.rows - row)};
          multiply(strip, k, depth, sums(std::popcount(piece), strip), k == first);
          if (k + depth == end) close_piece(piece, strip);
        }
        k += depth;
      } while (k < end);
    }
  }

 private:
  struct Strip {
    int row, rows;
  };

  void lay_out_scratch() {
    const int a_pitch = skinny_ ? pitch_for(step_) : packed_pitch;
    const std::int64_t a_floats = std::int64_t{std::min(tile_.rows, strip_rows)} * a_pitch;
    const std::int64_t b_floats = skinny_ ? 0 : std::int64_t{step_} * round_up(tile_.cols, col_step);
    const std::int64_t sum_floats = std::int64_t{sum_rows_} * pitch_for(tile_.cols) * std::bit_width(pieces_);
    powers_offset_ = unit_ ? a_floats + b_floats : 0;
    auto* scratch = thread_scratch<float>(Scratch::task, sum_floats + a_floats + b_floats + powers_offset_);
    sums_ = {scratch, pitch_for(tile_.cols)};
    a_ = {scratch + sum_floats, a_pitch};
    b_ = a_.data + a_floats;
  }

  // The sums of finished subtrees of pieces form a stack, with one level for each bit set in the next piece's number.
  [[nodiscard]] Rows sums(int level, Strip strip) const {
    return {sums_.row(level * sum_rows_ + strip.row % sum_rows_), sums_.pitch};
  }

  [[nodiscard]] Block block(const MatrixView& view, std::int64_t row, std::int64_t col, int rows, int cols) const {
    return block_of(view, {tile_.batch, row, col, rows, cols});
  }

  void prepare(DType stored, float* values, std::int64_t count, PowerRange UnitOperands::*range) {
    if (needs_rounding(stored, call_.arithmetic.operands)) kernels_.round(call_.arithmetic.operands, values, count);
    if (unit_) kernels_.find_powers(unit_->unit, values, count, values + powers_offset_, (*unit_).*range);
  }

  std::int64_t widen_b(std::int64_t k, int depth) {
    if (!call_.packed) return kernels_.pack_panels(block(call_.b, k, tile_.col, depth, tile_.cols), b_);
    const Flushing flushing(flushes(call_.arithmetic.contract));
    return kernels_.weights.decode_panels(weights_of(call_, *call_.packed, tile_, k, depth), call_.b.dtype, b_);
  }

  void pack_b(std::int64_t k, int depth) {
    const std::int64_t count = widen_b(k, depth);
    if (unit_) unit_->b_range = no_powers;
    prepare(call_.b.dtype, b_, count, &UnitOperands::b_range);
  }

  void pack_a(Strip strip, std::int64_t k, int depth) {
    kernels_.pack_rows(block(call_.a, tile_.row + strip.row, k, strip.rows, depth), a_);
    if (unit_) unit_->a_range = no_powers;
    for (int row = 0; row < strip.rows; ++row) {
      prepare(call_.a.dtype, a_.row(row), round_up(depth, depth_step), &UnitOperands::a_range);
    }
  }

  void multiply(Strip strip, std::int64_t k, int depth, Rows sums, bool from_zero) {
    pack_a(strip, k, depth);
    const Flushing flushing(call_.arithmetic.contract == Contract::fma_ftz);
    if (skinny_) {
      if (from_zero) std::fill_n(sums.data, strip.rows * sums.pitch, 0.0F);
      if (call_.packed) {
        const WeightBlock weights = weights_of(call_, *call_.packed, tile_, k, depth);
        return kernels_.weights.multiply_skinny(a_, strip.rows, weights, call_.b.dtype, sums);
      }
      return kernels_.multiply_skinny(a_, strip.rows, block(call_.b, k, tile_.col, depth, tile_.cols), sums);
    }
    const PackedProduct product{a_.data, b_, sums, strip.rows, tile_.cols, depth, from_zero};
    if (!unit_) return kernels_.multiply_fma(product);
    unit_->a_powers = a_.data + powers_offset_;
    unit_->b_powers = b_ + powers_offset_;
    kernels_.multiply_mma(product, *unit_);
  }

  // Joins the subtrees that this piece completes. The last piece completes all: those after it are empty, and adding
  // their +0 could only turn -0 into +0, which the epilogue does anyway.
  void close_piece(unsigned piece, Strip strip) {
    const Flushing flushing(flushes(call_.arithmetic.contract));
    const bool last = piece + 1 == pieces_;
    int level = std::popcount(piece);
    for (int joins = last ? level : std::countr_one(piece); joins > 0; --joins, --level) {
      for (int row = 0; row < strip.rows; ++row) {
        kernels_.add(sums(level, strip).row(row), sums(level - 1, strip).row(row), tile_.cols);
      }
    }
    if (last)
      finish(call_, kernels_, {tile_.batch, tile_.row + strip.row, tile_.col, strip.rows, tile_.cols}, sums(0, strip));
  }

  const MatmulCall& call_;
  const Kernels& kernels_;
  Tile tile_;
  bool skinny_;
  std::int64_t piece_length_;
  unsigned pieces_;  // That are not empty, but at least one.
  int step_;
  int sum_rows_;
  std::optional<UnitOperands> unit_;

  Rows sums_{}, a_{};
  float* b_ = nullptr;
  std::int64_t powers_offset_ = 0;  // From a packed value to its power.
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
  finish(call, kernels, tile, sums);
}

void compute_tile(const MatmulCall& call, const Schedule& schedule, const Kernels& kernels, const Tile& tile) {
  if (flushes(call.arithmetic.contract) && !kernels.unit_flushes) return compute_by_definition(call, tile);
  TileRun(call, schedule, kernels, tile).run();
}

}  // namespace samebit::cpu
