#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/schedule.hpp"

namespace samebit::cpu {

/// The outputs of one task.
struct Tile {
  std::int64_t batch, row, col;
  int rows, cols;
};

/// An axis of the output, cut into nearly equal parts that are multiples of `step`.
class TiledAxis {
 public:
  TiledAxis(std::int64_t extent, int limit, int step) : extent_(extent), step_(step) { limit_to(limit); }

  [[nodiscard]] int part() const { return part_; }
  [[nodiscard]] std::int64_t parts() const { return ceil_div<std::int64_t>(extent_, part_); }
  [[nodiscard]] int length(std::int64_t index) const {
    return static_cast<int>(std::min<std::int64_t>(part_, extent_ - index * part_));
  }
  [[nodiscard]] bool can_shrink() const { return part_ > step_; }
  void shrink() { limit_to(part_ - step_); }

 private:
  void limit_to(std::int64_t limit) {
    part_ = static_cast<int>(round_up<std::int64_t>(ceil_div(extent_, ceil_div(extent_, limit)), step_));
  }

  std::int64_t extent_;
  int step_;
  int part_ = 0;
};

/// Threads share nothing but the count of tiles taken, and each output belongs to one tile.
class Tiling {
 public:
  Tiling(std::int64_t batch, std::int64_t m, std::int64_t n, int k_pieces, const Schedule& schedule, int threads)
      : batch_(batch), rows_(m, schedule.m, row_step), cols_(n, schedule.n, col_step) {
    const int sum_levels = std::bit_width(static_cast<unsigned>(k_pieces));
    while (rows_.part() * cols_.part() * sum_levels > max_sums) rows_.shrink();
    while (!keeps_busy(threads) && (rows_.can_shrink() || cols_.can_shrink())) {
      // Square tiles pack the least, but a second tile of rows makes the other families read B twice.
      const bool narrower = schedule.family != Family::packed || 2 * cols_.part() >= rows_.part();
      (cols_.can_shrink() && (narrower || !rows_.can_shrink()) ? cols_ : rows_).shrink();
    }
  }

  [[nodiscard]] std::int64_t count() const { return batch_ * rows_.parts() * cols_.parts(); }

  [[nodiscard]] Tile tile(std::int64_t index) const {
    const std::int64_t col = index % cols_.parts();
    const std::int64_t row = index / cols_.parts() % rows_.parts();
    return {index / cols_.parts() / rows_.parts(), row * rows_.part(), col * cols_.part(), rows_.length(row),
            cols_.length(col)};
  }

 private:
  static constexpr int max_sums = 1 << 21;

  // Whether the threads would idle for at most a tenth of the time.
  [[nodiscard]] bool keeps_busy(std::int64_t threads) const {
    return round_up(count(), threads) - count() <= count() / 10;
  }

  std::int64_t batch_;
  TiledAxis rows_, cols_;
};

}  // namespace samebit::cpu
