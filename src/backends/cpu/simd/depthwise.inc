// The `fma` contract where a lane is one group of a convolution, so that both operands differ from lane to lane.

// A panel's width of chains, each through all the rows.
HWY_INLINE void continue_lane_chains(Rows a, Rows b, float* sums, int rows) {
  std::array<Floats, panel_vectors> chains;
#pragma GCC unroll 4
  for (int i = 0; i < panel_vectors; ++i) chains[i] = hn::Load(f32s, sums + i * lanes);
  for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < panel_vectors; ++i) {
      chains[i] = fused(hn::Load(f32s, a.row(row) + i * lanes), hn::Load(f32s, b.row(row) + i * lanes), chains[i]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < panel_vectors; ++i) hn::Store(chains[i], f32s, sums + i * lanes);
}

void multiply_lanes(Rows a, Rows b, Rows sums, int rows, int cols) {
  for (int col = 0; col < cols; col += panel_width) {
    if (sums.pitch == 0) {
      continue_lane_chains({a.data + col, a.pitch}, {b.data + col, b.pitch}, sums.data + col, rows);
      continue;
    }
    for (int row = 0; row < rows; ++row) {
      continue_lane_chains({a.row(row) + col, 0}, {b.row(row) + col, 0}, sums.row(row) + col, 1);
    }
  }
}
