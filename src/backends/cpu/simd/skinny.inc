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
// Vectors of columns that are read side by side. One chain of narrow vectors would be slower than memory.
constexpr int band_vectors = lanes < 16 ? 2 : 1;
constexpr int band_width = band_vectors * lanes;
constexpr int most_rows_for_columns = 4;
// Shorter columns do not repay gathering and scattering their sums.
constexpr int least_depth_for_columns = 256;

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

template <int rows>
using BandChains = std::array<Floats, band_vectors * rows>;

// Takes the chains of a band's vectors `first` to `last` from `begin` to `end`. The second vector is `lag` behind.
template <int rows, int first, int last>
HWY_INLINE void continue_band(Rows a, const Block& band, std::int64_t to_next_band, int begin, int end, int lag,
                              BandChains<rows>& chains) {
  const std::int64_t stride = band.col_stride;
#pragma GCC unroll 1
  for (int front = begin; front < end; front += line_floats) {
    std::array<const float*, band_vectors> a_at{}, b_at{};
#pragma GCC unroll 2
    for (int vector = first; vector <= last; ++vector) {
      const int k = front - vector * lag;
      a_at[vector] = a.data + k;
      b_at[vector] = element_at<DType::f32>(band, k, vector * lanes);
      prefetch_streams<lanes>(b_at[vector], stride, k, band.rows, to_next_band);
    }
#pragma GCC unroll 4
    for (int k = 0; k < line_floats; k += 4) {
#pragma GCC unroll 2
      for (int vector = first; vector <= last; ++vector) {
        const float* a_four = opaque(a_at[vector]);
        const float* b_four = opaque(b_at[vector]);
        const std::array<Floats, 4> four = load_four_rows(b_four, stride);
#pragma GCC unroll 16
        for (int i = 0; i < 4 * rows; ++i) {
          Floats& chain = chains[vector * rows + i % rows];
          chain = fused(splat(a_four[i % rows * a.pitch + i / rows]), four[i / rows], chain);
        }
        a_at[vector] = a_four + 4;
        b_at[vector] = b_four + 4;
      }
    }
  }
}

HWY_INLINE void scatter(Floats values, float* to, int stride) {
  std::array<float, lanes> elements;
  hn::StoreU(values, f32s, elements.data());
  for (int lane = 0; lane < lanes; ++lane) to[lane * stride] = elements[lane];
}

// For contiguous columns of B, in whole bands and cache lines. The sums stay in registers for the whole depth.
template <int rows = most_rows_for_columns>
HWY_NOINLINE void stream_columns(Rows a, int count, Block b, Rows sums) {
  if constexpr (rows > 1) {
    if (count < rows) return stream_columns<rows - 1>(a, count, b, sums);
  }
  // The second vector of columns trails the first, so that they use different sets of the cache whatever the stride.
  const int lag = band_vectors == 1 ? 0 : std::min(256, b.rows / (4 * line_floats) * line_floats);
  // A band's columns lie far apart, and the next band has their neighbours. Each lane then reads one unbroken stream.
  const int spread = b.cols / band_width;
  for (int col = 0; col < spread; ++col) {
    const Block band{element_at<DType::f32>(b, 0, col), DType::f32, 1, spread * b.col_stride, b.rows, band_width};
    const auto sums_of = [&](int chain) { return sums.row(chain % rows) + col + chain / rows * lanes * spread; };
    BandChains<rows> chains;
#pragma GCC unroll 8
    for (int i = 0; i < band_vectors * rows; ++i) chains[i] = gather<DType::f32>(sums_of(i), spread, lanes);
    if constexpr (band_vectors == 2) continue_band<rows, 0, 0>(a, band, b.col_stride, 0, lag, lag, chains);
    continue_band<rows, 0, band_vectors - 1>(a, band, b.col_stride, lag, b.rows, lag, chains);
    if constexpr (band_vectors == 2)
      continue_band<rows, 1, band_vectors - 1>(a, band, b.col_stride, b.rows, b.rows + lag, lag, chains);
#pragma GCC unroll 8
    for (int i = 0; i < band_vectors * rows; ++i) scatter(chains[i], sums_of(i), spread);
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
  if (b.row_stride == 1 && rows <= most_rows_for_columns && b.rows >= least_depth_for_columns) {
    corner.cols -= b.cols % band_width;
    stream_columns(a, rows, corner, sums);
    return {corner.rows, corner.cols};
  }
#endif
  return {};
}
