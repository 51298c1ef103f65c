// The `fma` contract where a lane is one group of a convolution, so that both operands differ from lane to lane.

// Keeps rows x vectors sums in registers for the whole depth.
template <int rows, int vectors>
HWY_NOINLINE void depthwise_tile(const DepthwiseProduct& product, int first_row, int col) {
  const Rows sums{product.sums.row(first_row) + col, product.sums.pitch};
  std::array<Floats, rows * vectors> tile;
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) {
    tile[i] = product.from_zero ? hn::Zero(f32s) : hn::Load(f32s, sums.row(i / vectors) + i % vectors * lanes);
  }
  const float* b = product.b.data + col;
  for (const Place& k : product.products) {
#pragma GCC unroll 3
    for (int row = 0; row < rows; ++row) {
      const Place place = product.rows[first_row + row] + k;
      const bool is_inside = (static_cast<std::uint64_t>(place.h) < static_cast<std::uint64_t>(product.height)) &
                             (static_cast<std::uint64_t>(place.w) < static_cast<std::uint64_t>(product.width));
      const float* a = product.ring.row(is_inside ? place.offset & (product.ring_size - 1) : -1) + col;
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) {
        Floats& sum = tile[row * vectors + i];
        sum = fused(hn::Load(f32s, a + i * lanes), hn::Load(f32s, b + i * lanes), sum);
      }
    }
    b += product.b.pitch;
  }
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) hn::Store(tile[i], f32s, sums.row(i / vectors) + i % vectors * lanes);
}

// Covers the columns from `col` on with the widest tiles that fit. Three rows keep enough chains in flight.
template <int vectors>
void depthwise_columns(const DepthwiseProduct& product, int col) {
  const int rows = static_cast<int>(product.rows.size());
  for (; col + vectors * lanes <= product.cols; col += vectors * lanes) {
    int row = 0;
    for (; row + 3 <= rows; row += 3) depthwise_tile<3, vectors>(product, row, col);
    for (; row < rows; ++row) depthwise_tile<1, vectors>(product, row, col);
  }
  if constexpr (vectors > 1) depthwise_columns<vectors / 2>(product, col);
}

void multiply_depthwise(const DepthwiseProduct& product) { depthwise_columns<4>(product, 0); }
