// Walks over a block in squares of `lanes` vectors, whichever of its axes is contiguous.

using Square = std::array<Floats, lanes>;

HWY_INLINE void transpose([[maybe_unused]] Square& square) {
#if HWY_TARGET == HWY_AVX2
  // Shuffles across the halves of a vector are slow here, so there is only one round of them.
  const auto zip = [](Floats& lower, Floats& upper) HWY_ATTR {
    const Floats first = lower;
    lower = hn::InterleaveLower(first, upper);
    upper = hn::InterleaveUpper(f32s, first, upper);
  };
#pragma GCC unroll 4
  for (const int i : {0, 1, 4, 5}) zip(square[i], square[i + 2]);
#pragma GCC unroll 4
  for (const int i : {0, 2, 4, 6}) zip(square[i], square[i + 1]);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Floats first = square[i];
    square[i] = hn::ConcatLowerLower(f32s, square[i + 4], first);
    square[i + 4] = hn::ConcatUpperUpper(f32s, square[i + 4], first);
  }
#elif HWY_TARGET != HWY_SCALAR
  // Each round moves one bit of the lane's number into the vector's number.
#pragma GCC unroll 4
  for (int round = 0; round < std::countr_zero(unsigned{lanes}); ++round) {
    Square next;
#pragma GCC unroll 8
    for (int pair = 0; pair < lanes / 2; ++pair) {
      next[pair] = hn::ConcatEven(f32s, square[2 * pair + 1], square[2 * pair]);
      next[pair + lanes / 2] = hn::ConcatOdd(f32s, square[2 * pair + 1], square[2 * pair]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = next[i];
  }
#endif
}

// For squares that overhang the block or have no contiguous axis.
template <DType dtype>
HWY_NOINLINE void load_ragged_square(const Block& block, int row, int col, Square& square) {
  const bool by_column = block.row_stride == 1 && block.col_stride != 1;
  const int rows = block.rows - row;
  const int cols = block.cols - col;
  for (int i = 0; i < lanes; ++i) {
    if (rows <= 0 || cols <= 0 || i >= (by_column ? cols : rows)) {
      square[i] = hn::Zero(f32s);
    } else if (by_column) {
      square[i] = load<dtype>(element_at<dtype>(block, row, col + i), 1, rows);
    } else {
      square[i] = load<dtype>(element_at<dtype>(block, row + i, col), block.col_stride, cols);
    }
  }
  if (by_column) transpose(square);
}

// Passing `square` itself on would force it out of the registers on the fast paths too.
template <DType dtype>
HWY_INLINE void load_slowly(const Block& block, int row, int col, Square& square) {
  Square ragged;
  load_ragged_square<dtype>(block, row, col, ragged);
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) square[i] = ragged[i];
}

// One vector for each of `lanes` rows from (row, col) on; what lies outside the block is zero. `by_column` says which
// axis is expected to be contiguous.
template <DType dtype, bool by_column>
HWY_INLINE void load_square(const Block& block, int row, int col, Square& square) {
  const bool inside = row + lanes <= block.rows && col + lanes <= block.cols;
  if (HWY_UNLIKELY(!inside || (by_column ? block.row_stride : block.col_stride) != 1)) {
    return load_slowly<dtype>(block, row, col, square);
  }
  const Element<dtype>* line = element_at<dtype>(block, row, col);
  const std::int64_t stride = by_column ? block.col_stride : block.row_stride;
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) square[i] = load<dtype>(line + i * stride);
  if constexpr (by_column) transpose(square);
}

// The first or the second 16-bit element of each lane.
template <DType dtype>
HWY_INLINE Floats half_of_pairs(Floats pairs, int half) {
  const Words pair = words_of(pairs);
  if constexpr (dtype == DType::bf16) {
    return floats_of(half == 0 ? hn::ShiftLeft<16>(pair) : pair & word(0xFFFF0000));
  } else {
    return widen_f16(narrowed(half == 0 ? pair : hn::ShiftRight<16>(pair)));
  }
}

// `load_square` for contiguous columns of 16-bit elements, in ascending rows. Two squares are transposed as one of
// 32-bit `pairs`, which halves the shuffles that would otherwise limit the speed.
template <DType dtype>
HWY_INLINE void load_paired_square(const Block& block, int row, int col, Square& pairs, Square& square) {
  const int offset = row % (2 * lanes);
  if (HWY_UNLIKELY(row - offset + 2 * lanes > block.rows || col + lanes > block.cols)) {
    return load_slowly<dtype>(block, row, col, square);
  }
  if (offset == 0) {
    const Element<dtype>* line = element_at<dtype>(block, row, col);
    const hn::ScalableTag<Element<dtype>> halves;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = hn::BitCast(f32s, hn::LoadU(halves, line + i * block.col_stride));
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) pairs[i] = square[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) square[i] = half_of_pairs<dtype>(pairs[offset / 2 + i / 2], i % 2);
}

// Fetches a block's rows (or columns) from `first` on, in memory order and a little at each step. The hardware's own
// prefetcher loses track of many short runs that are read side by side.
template <DType dtype, bool by_column>
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const Block& block, int first)
      : run_bytes_(std::int64_t{by_column ? block.rows : block.cols} * size_of(dtype)),
        stride_bytes_((by_column ? block.col_stride : block.row_stride) * size_of(dtype)),
        run_(reinterpret_cast<std::uintptr_t>(block.data) + first * stride_bytes_) {}

  // Fetches as much as one square holds.
  HWY_INLINE void advance() {
    constexpr int lines = lanes * lanes * size_of(dtype) / cache_line;
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) {
      prefetch_to_second_level(run_ + fetched_);
      fetched_ += cache_line;
      if (fetched_ < run_bytes_) continue;
      run_ += stride_bytes_;
      fetched_ = 0;
    }
  }

 private:
  std::uintptr_t run_bytes_, stride_bytes_, run_, fetched_ = 0;
};

template <DType dtype, bool by_column, class Visit>
HWY_NOINLINE void walk_squares(Block block, int rows, int cols, const Visit visit) {
  [[maybe_unused]] Square pairs{};
  for (int outer = 0; outer < (by_column ? cols : rows); outer += lanes) {
    Prefetcher<dtype, by_column> next_band(block, outer + lanes);
    for (int inner = 0; inner < (by_column ? rows : cols); inner += lanes) {
      const int row = by_column ? inner : outer;
      const int col = by_column ? outer : inner;
      next_band.advance();
      Square square;
      if constexpr (by_column && dtype != DType::f32 && lanes > 1) {
        load_paired_square<dtype>(block, row, col, pairs, square);
      } else {
        load_square<dtype, by_column>(block, row, col, square);
      }
      visit(row, col, square);
    }
  }
}

// Calls `visit(row, col, square)` for the squares that cover rows x cols. They come in memory order, which for any
// one column is ascending row order.
template <class Visit>
HWY_INLINE void for_each_square(const Block& block, int rows, int cols, const Visit& visit) {
  with_dtype(block.dtype, [&](auto dtype) HWY_ATTR {
    if (block.row_stride == 1 && block.col_stride != 1) return walk_squares<dtype(), true>(block, rows, cols, visit);
    walk_squares<dtype(), false>(block, rows, cols, visit);
  });
}
