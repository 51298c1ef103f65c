// Fetches a block a few lines at a time, so that memory works while a kernel multiplies. A burst would stall the
// kernel.

class Lookahead {
 public:
  // A block with no contiguous axis is left alone.
  HWY_INLINE explicit Lookahead(const Block& block) {
    const bool by_column = block.col_stride != 1;
    if (block.rows == 0 || block.cols == 0 || (by_column && block.row_stride != 1)) return;
    const std::uintptr_t run_bytes = std::int64_t{by_column ? block.rows : block.cols} * size_of(block.dtype);
    next_ = reinterpret_cast<std::uintptr_t>(block.data);
    stride_bytes_ = (by_column ? block.col_stride : block.row_stride) * size_of(block.dtype);
    // Runs seldom start at a line, and the others most likely start as the first does.
    run_lines_ = static_cast<int>(ceil_div<std::uintptr_t>(next_ % cache_line + run_bytes, cache_line));
    lines_left_ = run_lines_;
    runs_left_ = by_column ? block.cols : block.rows;
  }

  [[nodiscard]] HWY_INLINE bool done() const { return runs_left_ == 0; }

  // Fetches one line from each of several runs, so that their pages are looked up at the same time.
  HWY_INLINE void advance() {
    if (done()) return;
    const int runs = std::min(lines_per_fetch, runs_left_);
    std::uintptr_t line = next_;
#pragma GCC unroll 1
    for (int run = 0; run < runs; ++run, line += stride_bytes_) prefetch_to_second_level(line);
    next_ += cache_line;
    if (HWY_LIKELY(--lines_left_ != 0)) return;
    next_ += runs * stride_bytes_ - std::int64_t{run_lines_} * cache_line;
    lines_left_ = run_lines_;
    runs_left_ -= runs;
  }

 private:
  static constexpr int lines_per_fetch = 4;

  std::uintptr_t next_ = 0, stride_bytes_ = 0;
  int run_lines_ = 0, lines_left_ = 0, runs_left_ = 0;
};
