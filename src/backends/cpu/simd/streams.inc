// Reads an f32 block as a few long streams side by side, which the hardware's prefetcher follows.

constexpr int line_floats = cache_line / sizeof(float);
// In floats along a stream. The hardware's prefetcher stops at each page, and this carries a stream across.
constexpr int stream_lead = 4 * line_floats;

// Hides where a value came from. GCC would otherwise keep a pointer for each load of an unrolled loop, on the stack.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Fetches one line from each of `count` runs of `length` floats, ahead of `position`. Near their end, that is the
// start of the runs `next` floats on, which may lie past the data, where a prefetch has no effect.
template <int count>
HWY_INLINE void prefetch_streams(const float* first, std::int64_t stride, int position, int length, std::int64_t next) {
  const std::int64_t lead = position + stream_lead < length ? stream_lead : stream_lead - length + next;
  const auto* ahead =
      opaque(reinterpret_cast<const float*>(reinterpret_cast<std::uintptr_t>(first) + lead * sizeof(float)));
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i) __builtin_prefetch(ahead + i * stride);
}

// As many rows as the first-level cache has ways, since a stride that is a power of two puts them all in one set.
constexpr int band_depth = 8;

// Fetches ahead of one panel's width of the band of contiguous rows that starts at `row`.
HWY_INLINE void prefetch_band(const Block& block, int row, int col) {
#pragma GCC unroll 4
  for (int i = 0; i < panel_width; i += line_floats) {
    prefetch_streams<band_depth>(element_at<DType::f32>(block, row, col + i), block.row_stride, col + i, block.cols,
                                 band_depth * block.row_stride);
  }
}
