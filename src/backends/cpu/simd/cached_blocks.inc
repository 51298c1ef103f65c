// Reads attention's keys and values where they lie. Each is the B of a product, so a lane is a key in the first
// product, and a channel in the second.

static_assert(attention_block % col_step == 0);

// Fetches a block at the pace at which another is read. The hardware cannot: heads are short runs, far apart.
class BlockPrefetcher {
 public:
  HWY_INLINE explicit BlockPrefetcher(const CachedBlock& block)
      : head_(block.heads.data()), head_size_(block.head_size), head_bytes_(head_size_ * size_of(block.dtype)) {}

  // Fetches as much as one square holds, on average.
  HWY_INLINE void advance() {
    for (due_ += lanes * lanes; due_ >= head_size_; due_ -= head_size_) {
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
          prefetcher.advance();
#pragma GCC unroll 16
          for (int i = 0; i < lanes; ++i) square[i] = half_of_pairs<dtype>(pairs[(offset + i) / 2], i % 2);
          visit(channel + offset, key, square);
        }
      } else {
        prefetcher.advance();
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

template <bool transposed>
HWY_INLINE void multiply_block(Rows a, int rows, const CachedBlock& block, const CachedBlock& next, Rows sums) {
  const auto multiply_square = [=](int k, int col, const Square& square) HWY_ATTR {
    continue_chains<4>({a.data + k, a.pitch}, square, {sums.data + col, sums.pitch}, rows);
  };
  with_dtype(block.dtype, [&](auto dtype) HWY_ATTR { walk_block<dtype(), transposed>(block, next, multiply_square); });
}

void multiply_keys(Rows queries, int rows, const CachedBlock& keys, const CachedBlock& next, Rows scores) {
  multiply_block<true>(queries, rows, keys, next, scores);
}

void multiply_values(Rows weights, int rows, const CachedBlock& values, const CachedBlock& next, Rows sums) {
  multiply_block<false>(weights, rows, values, next, sums);
}
