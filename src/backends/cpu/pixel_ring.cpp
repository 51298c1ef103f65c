#include "backends/cpu/pixel_ring.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/schedule.hpp"

namespace samebit::cpu {

int PixelRing::most_pixels(int width) { return static_cast<int>(std::bit_floor((1U << 20) / width)); }

PixelRing::PixelRing(const Kernels& kernels, const WindowMatrix& pixels, Range groups, Format operands, Rows memory)
    : kernels_(kernels), pixels_(pixels), groups_(groups), operands_(operands), rows_{memory.row(1), memory.pitch} {
  std::fill_n(memory.data, memory.pitch, 0.0F);
}

bool PixelRing::try_to_hold(std::int64_t first, std::int64_t last) {
  // Whole squares transpose fastest.
  const std::int64_t begin = std::max<std::int64_t>(first, 0) / depth_step * depth_step;
  const std::int64_t end = std::min(round_up<std::int64_t>(last + 1, depth_step), pixels_.rows.size());
  if (end - begin > most_pixels(static_cast<int>(rows_.pitch))) return false;
  if (begin >= end) return true;
  const bool grows = end - begin > size_;
  if (grows) size_ = static_cast<int>(std::bit_ceil(static_cast<unsigned>(end - begin)));
  if (grows || begin < begin_ || begin > end_) begin_ = end_ = begin;
  while (end_ < end) {
    const std::int64_t slot = end_ & (size_ - 1);
    const int count = static_cast<int>(std::min(end - end_, size_ - slot));
    load_rounded(kernels_, pixels_, {end_, count}, groups_, operands_, {rows_.row(slot), rows_.pitch});
    end_ += count;
  }
  begin_ = std::max(begin_, end_ - size_);
  return true;
}

void load_rounded(const Kernels& kernels, const WindowMatrix& matrix, Range rows, Range cols, Format operands,
                  Rows to) {
  load_windows(*kernels.conv, matrix, rows, cols, static_cast<int>(to.pitch), to);
  if (needs_rounding(matrix.dtype, operands)) kernels.round(operands, to.data, rows.count * to.pitch);
}

}  // namespace samebit::cpu
