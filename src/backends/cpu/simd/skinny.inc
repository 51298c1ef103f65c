// The `fma` contract for few rows of A, where reading an f32 B from memory sets the speed. B is read in place, as
// streams. Each chain still runs in ascending k, in one lane.

template <int rows>
HWY_INLINE void continue_tile(Rows a, const float* b, std::int64_t stride, Rows sums) {
  TileVectors<rows> tile;
  load_tile<rows>(sums, tile);
#pragma GCC unroll 4
  for (int k = 0; k < band_depth; ++k, b += stride) {
    std::array<Floats, panel_vectors> columns;
#pragma GCC unroll 4
    for (int i = 0; i < panel_vectors; ++i) columns[i] = hn::LoadU(f32s, b + i * lanes);
#pragma GCC unroll 24
    for (int i = 0; i < rows * panel_vectors; ++i) {
      tile[i] = fused(splat(a.row(i / panel_vectors)[k]), columns[i % panel_vectors], tile[i]);
    }
  }
  store_tile<rows>(tile, sums);
}

// For contiguous rows of B, in whole bands and panels. A's last register tile has `last_rows` rows.
template <int last_rows = row_step>
HWY_NOINLINE void stream_rows(Rows a, int rows, Block b, Rows sums) {
  if constexpr (last_rows > 1) {
    if ((rows - last_rows) % row_step != 0) return stream_rows<last_rows - 1>(a, rows, b, sums);
  }
  for (int k = 0; k < b.rows; k += band_depth) {
    for (int col = 0; col < b.cols; col += panel_width) {
      const float* band = element_at<DType::f32>(b, k, col);
      prefetch_band(b, k, col);
      int row = 0;
      for (; row + last_rows < rows; row += row_step) {
        continue_tile<row_step>({a.row(row) + k, a.pitch}, band, b.row_stride, {sums.row(row) + col, sums.pitch});
      }
      continue_tile<last_rows>({a.row(row) + k, a.pitch}, band, b.row_stride, {sums.row(row) + col, sums.pitch});
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Columns that are read side by side. With narrow vectors that gives several chains, and one alone would wait on each
// result for longer than memory takes.
constexpr int band_width = 16;
constexpr int most_rows_for_columns = 4;

// Four floats from every fourth column, one column to each 128 bits. Loads do this half of a transpose for nothing.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* first, std::int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, first);
  } else {
    constexpr hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, first + hn::MaxLanes(half) * stride, stride),
                       load_quads(half, first, stride));
  }
}

// Four rows of `lanes` contiguous columns.
HWY_INLINE std::array<Floats, 4> load_four_rows(const float* first, std::int64_t stride) {
  std::array<Floats, 4> rows;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) rows[i] = load_quads(f32s, first + i * stride, stride);
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    rows = {hn::InterleaveLower(rows[0], rows[2]), hn::InterleaveUpper(f32s, rows[0], rows[2]),
            hn::InterleaveLower(rows[1], rows[3]), hn::InterleaveUpper(f32s, rows[1], rows[3])};
  }
  return rows;
}

// Takes the chains of `lanes` columns through one cache line of each.
template <int rows>
HWY_INLINE void continue_through_line(Rows a, const float* b, std::int64_t stride, Floats* chains) {
#pragma GCC unroll 4
  for (int k = 0; k < line_floats; k += 4) {
    const std::array<Floats, 4> four = load_four_rows(b + k, stride);
#pragma GCC unroll 16
    for (int i = 0; i < 4 * rows; ++i) {
      chains[i % rows] = fused(splat(a.row(i % rows)[k + i / rows]), four[i / rows], chains[i % rows]);
    }
  }
}

// For contiguous columns of B, in whole bands and cache lines. The sums stay in registers for the whole depth.
template <int rows = most_rows_for_columns>
HWY_NOINLINE void stream_columns(Rows a, int count, Block b, Rows sums) {
  if constexpr (rows > 1) {
    if (count < rows) return stream_columns<rows - 1>(a, count, b, sums);
  }
  constexpr int vectors = band_width / lanes;
  // Each vector of columns trails the one before, so that they use different sets of the cache whatever the stride.
  const int lag = std::min(256, b.rows / (4 * line_floats) * line_floats);
  for (int col = 0; col < b.cols; col += band_width) {
    std::array<Floats, vectors * rows> chains;
#pragma GCC unroll 16
    for (int i = 0; i < vectors * rows; ++i) chains[i] = hn::Load(f32s, sums.row(i % rows) + col + i / rows * lanes);
    for (int front = 0; front < b.rows + (vectors - 1) * lag; front += line_floats) {
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        const int k = front - vector * lag;
        if (k < 0 || k >= b.rows) continue;
        const float* line = element_at<DType::f32>(b, k, col + vector * lanes);
        prefetch_streams<lanes>(line, b.col_stride, k, b.rows, band_width * b.col_stride);
        continue_through_line<rows>({a.data + k, a.pitch}, line, b.col_stride, &chains[vector * rows]);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < vectors * rows; ++i) hn::Store(chains[i], f32s, sums.row(i % rows) + col + i / rows * lanes);
  }
}
#endif

struct Extent {
  int rows, cols;
};

// Multiplies as much of B's top left corner as streams can take, which may be nothing, and returns its extent.
Extent multiply_streams(Rows a, int rows, const Block& b, Rows sums) {
  if (b.dtype != DType::f32) return {};
  Block corner = b;
  corner.rows -= b.rows % depth_step;
  if (b.col_stride == 1) {
    corner.cols -= b.cols % panel_width;
    stream_rows(a, rows, corner, sums);
    return {corner.rows, corner.cols};
  }
#if HWY_TARGET != HWY_SCALAR
  if (b.row_stride == 1 && rows <= most_rows_for_columns) {
    corner.cols -= b.cols % band_width;
    stream_columns(a, rows, corner, sums);
    return {corner.rows, corner.cols};
  }
#endif
  return {};
}
