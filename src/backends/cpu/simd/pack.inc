// Copies of the operands in the order and the type that the multiplying kernels read.

// A few rows of one panel's width, in registers.
template <int rows>
using TileVectors = std::array<Floats, rows * panel_vectors>;

template <int rows>
HWY_INLINE void load_tile(Rows from, TileVectors<rows>& tile) {
#pragma GCC unroll 24
  for (int i = 0; i < rows * panel_vectors; ++i) {
    tile[i] = hn::Load(f32s, from.row(i / panel_vectors) + i % panel_vectors * lanes);
  }
}

template <int rows>
HWY_INLINE void store_tile(const TileVectors<rows>& tile, Rows to) {
#pragma GCC unroll 24
  for (int i = 0; i < rows * panel_vectors; ++i) {
    hn::Store(tile[i], f32s, to.row(i / panel_vectors) + i % panel_vectors * lanes);
  }
}

void pack_rows(const Block& block, Rows to) {
  const int width = round_up(block.cols, depth_step);
  if (block.col_stride != 1 && block.rows > 1) {
    const int rows = block.rows;
    return for_each_square(block, rows, width, [=](int row, int col, const Square& square) HWY_ATTR {
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (row + i < rows) hn::Store(square[i], f32s, to.row(row + i) + col);
      }
    });
  }
  with_dtype(block.dtype, [to, width, from = block](auto dtype) HWY_ATTR {
    for (int row = 0; row < from.rows; ++row) {
      int col = 0;
      if (from.col_stride == 1) {
        const Element<dtype()>* line = element_at<dtype()>(from, row, 0);
        float* packed = to.row(row);
        const int whole = from.cols - from.cols % lanes;
#pragma GCC unroll 4
        for (; col < whole; col += lanes) hn::Store(load<dtype()>(line + col), f32s, packed + col);
      }
      for (; col < from.cols; col += lanes) {
        const Floats values = load<dtype()>(element_at<dtype()>(from, row, col), from.col_stride, from.cols - col);
        hn::Store(values, f32s, to.row(row) + col);
      }
      for (; col < width; col += lanes) hn::Store(hn::Zero(f32s), f32s, to.row(row) + col);
    }
  });
}

// For contiguous rows of f32, in whole panels.
void copy_rows_to_panels(Block block, float* to) {
  for (int k = 0; k < block.rows; k += band_depth) {
    for (int col = 0; col < block.cols; col += panel_width) {
      const float* band = element_at<DType::f32>(block, k, col);
      float* panel = to + panel_offset(block.rows, col) + k * panel_width;
      prefetch_band(block, k, col);
#pragma GCC unroll 32
      for (int i = 0; i < band_depth * panel_vectors; ++i) {
        const float* from = band + i / panel_vectors * block.row_stride + i % panel_vectors * lanes;
        hn::Store(hn::LoadU(f32s, from), f32s, panel + i * lanes);
      }
    }
  }
}

std::int64_t pack_panels(const Block& block, float* to) {
  const int depth = round_up(block.rows, depth_step);
  const int width = round_up(block.cols, panel_width);
  if (block.dtype == DType::f32 && block.col_stride == 1 && block.rows == depth && block.cols == width) {
    copy_rows_to_panels(block, to);
    return std::int64_t{depth} * width;
  }
  for_each_square(block, depth, width, [=](int row, int col, const Square& square) HWY_ATTR {
    float* first = to + panel_offset(depth, col) + row * panel_width;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) hn::Store(square[i], f32s, first + i * panel_width);
  });
  return std::int64_t{depth} * width;
}

void round_values(Format format, float* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += lanes) {
    hn::Store(round_to(format, hn::Load(f32s, values + i)), f32s, values + i);
  }
}
