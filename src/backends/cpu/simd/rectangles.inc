// Copies between scratch rows and a rectangle of one of the caller's tensors. The vectors lie along whichever of the
// rectangle's axes is denser in memory, and are transposed in squares if that is not along the rows.

HWY_INLINE bool is_denser_by_column(const Block& block) {
  if (block.rows == 1 || block.cols == 1 || block.col_stride == 1 || block.col_stride == 2) return false;
  return std::abs(block.row_stride) < std::abs(block.col_stride);
}

HWY_INLINE std::int64_t vector_stride(const Block& block, bool by_column) {
  return by_column ? block.row_stride : (block.cols == 1 ? 1 : block.col_stride);
}

// Calls `visit(row, col, count)` for the vectors that cover each row.
template <class Visit>
HWY_INLINE void for_each_vector(int rows, int cols, const Visit& visit) {
  const int whole = cols - cols % lanes;
  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < whole; col += lanes) visit(row, col, lanes);
    if (whole < cols) visit(row, whole, cols - whole);
  }
}

// The same element a strip further on. Layers with few channels would otherwise wait for memory between products.
template <DType dtype>
HWY_INLINE void prefetch_next_strip(const Block& block, int row, int col) {
  const std::uintptr_t strip_bytes = static_cast<std::uintptr_t>(block.row_stride) * strip_rows * size_of(dtype);
  prefetch_to_second_level(reinterpret_cast<std::uintptr_t>(element_at<dtype>(block, row, col)) + strip_bytes);
}

template <DType dtype, int known_stride>
HWY_NOINLINE void widen_rows(Block from, Rows to) {
  for_each_vector(from.rows, from.cols, [&](int row, int col, int count) HWY_ATTR {
    prefetch_next_strip<dtype>(from, row, col);
    const Floats values = load_run<dtype, known_stride>(element_at<dtype>(from, row, col), from.col_stride, count);
    store_floats(values, to.row(row) + col, count);
  });
}

template <DType dtype, int known_stride>
HWY_NOINLINE void widen_columns(Block from, Rows to) {
  for (int col = 0; col < from.cols; col += lanes) {
    for (int row = 0; row < from.rows; row += lanes) {
      const int rows = std::min(lanes, from.rows - row), cols = std::min(lanes, from.cols - col);
      const Element<dtype>* line = element_at<dtype>(from, row, col);
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        square[i] = i < cols ? load_run<dtype, known_stride>(line + i * from.col_stride, from.row_stride, rows)
                             : hn::Zero(f32s);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (i < rows) store_floats(square[i], to.row(row + i) + col, cols);
      }
    }
  }
}

// A vector that is filled through memory would wait for its elements' stores.
HWY_NOINLINE void copy_scattered(Block from, Rows to) {
  for (int row = 0; row < from.rows; ++row) {
    const float* line = element_at<DType::f32>(from, row, 0);
    float* copy = to.row(row);
#pragma GCC unroll 4
    for (int col = 0; col < from.cols; ++col) copy[col] = line[col * from.col_stride];
  }
}

void widen_rectangle(const Block& block, Rows to) {
  const bool by_column = is_denser_by_column(block);
  const std::int64_t step = vector_stride(block, by_column);
  if (block.dtype == DType::f32 && step != 1 && step != 2) return copy_scattered(block, to);
  with_dtype(block.dtype, [&](auto dtype) HWY_ATTR {
    with_known_stride(step, [&](auto stride) HWY_ATTR {
      constexpr DType type = decltype(dtype)::value;
      (by_column ? widen_columns<type, stride()> : widen_rows<type, stride()>)(block, to);
    });
  });
}

void clear_rectangle(Rows to, int rows, int cols) {
  for_each_vector(rows, cols, [&](int row, int col, int count) HWY_ATTR {
    store_floats(hn::Zero(f32s), to.row(row) + col, count);
  });
}

HWY_INLINE Floats output_at(Rows sums, Bias bias, int row, int col) {
  const Floats addend = bias.by_row ? splat(bias.values[row]) : hn::LoadU(f32s, bias.values + col);
  return hn::LoadU(f32s, sums.row(row) + col) + addend + hn::Zero(f32s);
}

template <DType dtype, int known_stride>
HWY_NOINLINE void write_rows(Rows sums, Bias bias, Block out) {
  for_each_vector(out.rows, out.cols, [&](int row, int col, int count) HWY_ATTR {
    prefetch_next_strip<dtype>(out, row, col);
    store_run<dtype, known_stride>(output_at(sums, bias, row, col), element_at<dtype>(out, row, col), out.col_stride,
                                   count);
  });
}

template <DType dtype, int known_stride>
HWY_NOINLINE void write_columns(Rows sums, Bias bias, Block out) {
  for (int col = 0; col < out.cols; col += lanes) {
    for (int row = 0; row < out.rows; row += lanes) {
      const int rows = std::min(lanes, out.rows - row), cols = std::min(lanes, out.cols - col);
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) square[i] = i < rows ? output_at(sums, bias, row + i, col) : hn::Zero(f32s);
      transpose(square);
      for (int i = 0; i < cols; ++i) {
        store_run<dtype, known_stride>(square[i], element_at<dtype>(out, row, col + i), out.row_stride, rows);
      }
    }
  }
}

void write_rectangle(Rows sums, Bias bias, const Block& out) {
  const bool by_column = is_denser_by_column(out);
  with_dtype(out.dtype, [&](auto dtype) HWY_ATTR {
    with_known_stride(vector_stride(out, by_column), [&](auto stride) HWY_ATTR {
      constexpr DType type = decltype(dtype)::value;
      (by_column ? write_columns<type, stride()> : write_rows<type, stride()>)(sums, bias, out);
    });
  });
}
