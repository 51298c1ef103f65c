// Reads attention's keys and values where they lie. Each is the B of a product, so a lane is a key in the first
// product, and a channel in the second.

static_assert(attention_block % col_step == 0);

// Fetches a block in memory order, at the pace at which another is read. The hardware cannot: heads are short runs, far
// apart.
class BlockPrefetcher {
 public:
  HWY_INLINE explicit BlockPrefetcher(const CachedBlock& block)
      : head_(block.heads.data()), head_size_(block.head_size), head_bytes_(head_size_ * size_of(block.dtype)) {}

  // No more than the block has, over all calls.
  HWY_INLINE void advance(int elements) {
    for (due_ += elements; due_ >= head_size_; due_ -= head_size_) {
      const auto first = reinterpret_cast<std::uintptr_t>(*head_++);
      for (std::uintptr_t line = first - first % cache_line; line < first + head_bytes_; line += cache_line) {
        prefetch_to_second_level(line);
      }
    }
  }

 private:
  const void* const* head_;
  int head_size_, head_bytes_, due_ = 0;
};

template <DType dtype>
HWY_INLINE const Element<dtype>* channel_at(const CachedBlock& block, int key, int channel) {
  return static_cast<const Element<dtype>*>(block.heads[key]) + channel;
}

// Calls `visit(row, col, square)` as `for_each_square` does, for a matrix with a row for each key, or its transpose.
template <DType dtype, bool transposed, class Visit>
HWY_NOINLINE void walk_block(const CachedBlock& block, const CachedBlock& next, const Visit visit) {
  // Two squares of 16-bit elements are transposed as one of pairs, which halves the shuffles.
  constexpr bool paired = transposed && dtype != DType::f32 && lanes > 1;
  const int head_size = block.head_size;
  BlockPrefetcher prefetcher(next);
  for (int key = 0; key < attention_block; key += lanes) {
    for (int channel = 0; channel < head_size; channel += paired ? 2 * lanes : lanes) {
      Square square;
      if constexpr (paired) {
        const hn::ScalableTag<Element<dtype>> halves;
        Square pairs;
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          pairs[i] = hn::BitCast(f32s, hn::LoadU(halves, channel_at<dtype>(block, key + i, channel)));
        }
        transpose(pairs);
#pragma GCC unroll 2
        for (int offset = 0; offset < 2 * lanes; offset += lanes) {
          prefetcher.advance(lanes * lanes);
#pragma GCC unroll 16
          for (int i = 0; i < lanes; ++i) square[i] = half_of_pairs<dtype>(pairs[(offset + i) / 2], i % 2);
          visit(channel + offset, key, square);
        }
      } else {
        prefetcher.advance(lanes * lanes);
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) square[i] = load<dtype>(channel_at<dtype>(block, key + i, channel));
        if constexpr (transposed) transpose(square);
        visit(transposed ? channel : key, transposed ? key : channel, square);
      }
    }
  }
}

template <bool transposed>
HWY_INLINE void pack_block(const CachedBlock& block, const CachedBlock& next, float* to) {
  const int depth = transposed ? block.head_size : attention_block;
  const auto store_square = [=](int row, int col, const Square& square) HWY_ATTR {
    float* first = to + panel_offset(depth, col) + row * panel_width;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) hn::Store(square[i], f32s, first + i * panel_width);
  };
  with_dtype(block.dtype, [&](auto dtype) HWY_ATTR { walk_block<dtype(), transposed>(block, next, store_square); });
}

int pack_keys(const CachedBlock& keys, const CachedBlock& next, float* to) {
  pack_block<true>(keys, next, to);
  return keys.head_size * attention_block;
}

int pack_values(const CachedBlock& values, const CachedBlock& next, float* to) {
  pack_block<false>(values, next, to);
  for (int col = values.head_size; col % panel_width != 0; col += lanes) {
    float* first = to + panel_offset(attention_block, col);
    for (int key = 0; key < attention_block; ++key) hn::Store(hn::Zero(f32s), f32s, first + key * panel_width);
  }
  return attention_block * round_up(values.head_size, panel_width);
}

void multiply_keys(float* queries, int rows, const CachedBlock& keys, const CachedBlock& next, float* scores) {
  const auto multiply_square = [=](int channel, int key, const Square& square) HWY_ATTR {
    continue_chains<4>({queries + channel, packed_pitch}, square, {scores + key, packed_pitch}, rows);
  };
  with_dtype(keys.dtype, [&](auto dtype) HWY_ATTR { walk_block<dtype(), true>(keys, next, multiply_square); });
}

// Keeps rows x vectors sums in registers for the whole block.
template <DType dtype, int rows, int vectors>
HWY_INLINE void value_tile(const float* weights, const CachedBlock& values, int channel, Rows sums,
                           BlockPrefetcher& prefetcher, int all_rows) {
  const int share_of_a_head = vectors * lanes * rows / all_rows;
  std::array<Floats, rows * vectors> tile;
  const auto sum_at = [&](int i) { return sums.row(i / vectors) + channel + i % vectors * lanes; };
#pragma GCC unroll 16
  for (int i = 0; i < rows * vectors; ++i) tile[i] = hn::Load(f32s, sum_at(i));
  for (int key = 0; key < attention_block; ++key) {
    prefetcher.advance(share_of_a_head);
    std::array<Floats, vectors> columns;
#pragma GCC unroll 4
    for (int i = 0; i < vectors; ++i) {
      columns[i] = load<dtype>(channel_at<dtype>(values, key, channel + i * lanes));
    }
#pragma GCC unroll 16
    for (int i = 0; i < rows * vectors; ++i) {
      tile[i] = fused(splat(weights[i / vectors * packed_pitch + key]), columns[i % vectors], tile[i]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < rows * vectors; ++i) hn::Store(tile[i], f32s, sum_at(i));
}

// Covers the rows from `row` on with the tallest tiles that fit.
template <DType dtype, int rows>
HWY_NOINLINE void value_rows(const float* weights, int row, int all_rows, const CachedBlock& values, Rows sums,
                             BlockPrefetcher prefetcher) {
  for (; row + rows <= all_rows; row += rows) {
    const float* a = weights + row * packed_pitch;
    const Rows to{sums.row(row), sums.pitch};
    int channel = 0;
    for (; channel + panel_width <= values.head_size; channel += panel_width) {
      value_tile<dtype, rows, panel_vectors>(a, values, channel, to, prefetcher, all_rows);
    }
    if (channel < values.head_size)
      value_tile<dtype, rows, panel_vectors / 2>(a, values, channel, to, prefetcher, all_rows);
  }
  if constexpr (rows > 1) value_rows<dtype, rows / 2>(weights, row, all_rows, values, sums, prefetcher);
}

void multiply_values(const float* weights, int rows, const CachedBlock& values, const CachedBlock& next, Rows sums) {
  with_dtype(values.dtype, [&](auto dtype) HWY_ATTR {
    value_rows<dtype(), 4>(weights, 0, rows, values, sums, BlockPrefetcher(next));
  });
}
