// What the kernels for dense and for packed weights share.

// With 32 registers, 6 rows by 4 vectors beat 12 by 2: there are fewer loads for each multiply-add.
constexpr int panel_vectors = registers / 8;
constexpr int panel_width = panel_vectors * lanes;
static_assert(col_step % panel_width == 0 && depth_step % lanes == 0);

// The first float of column `col` in panels of `depth` rows.
HWY_INLINE std::int64_t panel_offset(int depth, int col) {
  return std::int64_t{round_up(depth, depth_step)} * (col - col % panel_width) + col % panel_width;
}

// Continues `count` rows' chains through a few rows of B, `rows` at a time: one chain alone waits on each result.
template <int rows, std::size_t depth>
HWY_INLINE void continue_chains(Rows a, const std::array<Floats, depth>& b, Rows sums, int count) {
  for (; count >= rows; count -= rows, a.data = a.row(rows), sums.data = sums.row(rows)) {
    std::array<Floats, rows> chains;
#pragma GCC unroll 4
    for (int row = 0; row < rows; ++row) chains[row] = hn::Load(f32s, sums.row(row));
#pragma GCC unroll 16
    for (std::size_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (int row = 0; row < rows; ++row) chains[row] = fused(splat(a.row(row)[k]), b[k], chains[row]);
    }
#pragma GCC unroll 4
    for (int row = 0; row < rows; ++row) hn::Store(chains[row], f32s, sums.row(row));
  }
  if constexpr (rows > 1) continue_chains<1>(a, b, sums, count);
}
