// The `fma` contract. A lane is one output, so no kernel ever adds across lanes, and each chain runs in ascending k.

// In rows of a panel: enough to cover a fetch from the second-level cache.
constexpr int prefetch_distance = 8;

HWY_INLINE void prefetch_panel_row(const float* row) {
#pragma GCC unroll 4
  for (int col = 0; col < panel_width; col += 16) __builtin_prefetch(row + col);
}

// About a hundred cycles: the lookahead then asks for lines no faster than memory serves one core.
constexpr int steps_per_fetch = 32 / panel_vectors;

// Keeps rows x panel_width sums in registers for the whole depth.
template <int rows>
HWY_NOINLINE void fma_tile(const float* a, const float* b, int depth, Rows sums, bool from_zero, Lookahead& upcoming) {
  TileVectors<rows> tile;
#pragma GCC unroll 24
  for (Floats& sum : tile) sum = hn::Zero(f32s);
  if (!from_zero) load_tile<rows>(sums, tile);
#pragma GCC unroll 1
  for (int row = 0; row < rows; ++row) prefetch_panel_row(sums.row(row) + panel_width);
#pragma GCC unroll 1
  for (const float* end = a + depth; a != end;) {
    const float* pause = upcoming.done() || end - a < steps_per_fetch ? end : a + steps_per_fetch;
    upcoming.advance();
#pragma GCC unroll 1
    for (; a != pause; ++a, b += panel_width) {
      prefetch_panel_row(b + prefetch_distance * panel_width);
      std::array<Floats, panel_vectors> columns;
#pragma GCC unroll 4
      for (int i = 0; i < panel_vectors; ++i) columns[i] = hn::Load(f32s, b + i * lanes);
#pragma GCC unroll 24
      for (int i = 0; i < rows * panel_vectors; ++i) {
        tile[i] = fused(splat(a[i / panel_vectors * packed_pitch]), columns[i % panel_vectors], tile[i]);
      }
    }
  }
  store_tile<rows>(tile, sums);
}

// Covers the rows from `row` on with the tallest tiles that fit.
template <int rows>
void fma_rows(const PackedProduct& product, int row, Lookahead& first, Lookahead& second) {
  for (; row + rows <= product.rows; row += rows) {
    for (int col = 0; col < product.cols; col += panel_width) {
      fma_tile<rows>(product.a + row * packed_pitch, product.b + panel_offset(product.depth, col), product.depth,
                     {product.sums.row(row) + col, product.sums.pitch}, product.from_zero,
                     first.done() ? second : first);
    }
  }
  if constexpr (rows > 1) fma_rows<rows - 1>(product, row, first, second);
}

void multiply_fma(const PackedProduct& product) {
  Lookahead first(product.upcoming[0]), second(product.upcoming[1]);
  fma_rows<row_step>(product, 0, first, second);
}

// Keeps a square of B in registers for all rows of A. The zeros past the depth can only turn a sum of -0 into +0,
// which the epilogue does anyway.
void multiply_squares(Rows a, int rows, const Block& b, Rows sums) {
  for_each_square(b, b.rows, b.cols, [=](int k, int col, const Square& square) HWY_ATTR {
    continue_chains<4>({a.data + k, a.pitch}, square, {sums.data + col, sums.pitch}, rows);
  });
}

// Squares take what streams leave: the rest of the depth, and then the other columns.
void multiply_skinny(Rows a, int rows, const Block& b, Rows sums) {
  const Extent done = multiply_streams(a, rows, b, sums);
  const auto multiply_rest = [&](int k, int col, int cols) HWY_ATTR {
    if (k == b.rows || cols == 0) return;
    void* first = static_cast<std::byte*>(b.data) + (k * b.row_stride + col * b.col_stride) * size_of(b.dtype);
    multiply_squares({a.data + k, a.pitch}, rows, {first, b.dtype, b.row_stride, b.col_stride, b.rows - k, cols},
                     {sums.data + col, sums.pitch});
  };
  multiply_rest(done.rows, 0, done.cols);
  multiply_rest(0, done.cols, b.cols - done.cols);
}
