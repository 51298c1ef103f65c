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
      for (; col < from.cols; col += lanes) {
        const Floats values = load<dtype()>(element_at<dtype()>(from, row, col), from.col_stride, from.cols - col);
        hn::Store(values, f32s, to.row(row) + col);
      }
      for (; col < width; col += lanes) hn::Store(hn::Zero(f32s), f32s, to.row(row) + col);
    }
  });
}

std::int64_t pack_panels(const Block& block, float* to) {
  const int depth = round_up(block.rows, depth_step);
  const int width = round_up(block.cols, panel_width);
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
