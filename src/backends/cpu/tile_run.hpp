#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/scratch.hpp"

namespace samebit::cpu {

/// An odd number of cache lines, so that a column of rows does not crowd one set of the cache.
constexpr int pitch_for(int floats) { return round_up(floats, col_step) + depth_step; }

/// Up to `strip_rows` of a tile's rows.
struct Strip {
  int row, rows;
};

/// Takes a tile's sums through K: each piece in steps, and the pieces up their tree.
class TileRun {
 public:
  TileRun(const Kernels& kernels, Contract contract, int rows, int cols, std::int64_t k, std::int64_t piece_length,
          int step)
      : kernels_(kernels),
        flushing_(flushes(contract)),
        rows_(rows),
        cols_(cols),
        k_(k),
        piece_length_(piece_length),
        pieces_(k == 0 ? 1 : static_cast<unsigned>(ceil_div(k, piece_length))),
        step_(static_cast<int>(std::min<std::int64_t>(step, piece_length))),
        // When one step covers K, a strip is finished before the next begins, and all can share their sums.
        sum_rows_(step_ >= k ? std::min(rows, strip_rows) : rows),
        sums_{thread_scratch<float>(Scratch::sums,
                                    std::size_t{1} * sum_rows_ * pitch_for(cols) * std::bit_width(pieces_)),
              pitch_for(cols)} {}

  /// The greatest depth of a step.
  [[nodiscard]] int step() const { return step_; }

  /// For each step, calls `steps.begin(k, depth)`, and `steps.multiply(strip, k, depth, sums, from_zero)` for each
  /// strip. `steps.finish(strip, sums)` gets a strip's whole sums, under the contract's flushing mode.
  template <class Steps>
  void run(Steps&& steps) const {
    for (unsigned piece = 0; piece < pieces_; ++piece) {
      const std::int64_t first = piece * piece_length_;
      const std::int64_t end = std::min(first + piece_length_, k_);
      std::int64_t k = first;
      do {
        const int depth = static_cast<int>(std::min<std::int64_t>(step_, end - k));
        steps.begin(k, depth);
        for (int row = 0; row < rows_; row += strip_rows) {
          const Strip strip{row, std::min(strip_rows, rows_ - row)};
          steps.multiply(strip, k, depth, sums(std::popcount(piece), strip), k == first);
          if (k + depth != end) continue;
          const Flushing flushing(flushing_);
          close_piece(piece, strip);
          if (end == k_) steps.finish(strip, sums(0, strip));
        }
        k += depth;
      } while (k < end);
    }
  }

 private:
  // The sums of finished subtrees of pieces form a stack, with one level for each bit set in the next piece's number.
  [[nodiscard]] Rows sums(int level, Strip strip) const {
    return {sums_.row(level * sum_rows_ + strip.row % sum_rows_), sums_.pitch};
  }

  // Joins the subtrees that this piece completes. The last piece completes all: those after it are empty, and adding
  // their +0 could only turn -0 into +0, which the epilogue does anyway.
  void close_piece(unsigned piece, Strip strip) const {
    int level = std::popcount(piece);
    for (int joins = piece + 1 == pieces_ ? level : std::countr_one(piece); joins > 0; --joins, --level) {
      const Rows upper = sums(level, strip), lower = sums(level - 1, strip);
      for (int row = 0; row < strip.rows; ++row) kernels_.add(upper.row(row), lower.row(row), cols_);
    }
  }

  const Kernels& kernels_;
  bool flushing_;
  int rows_, cols_;
  std::int64_t k_, piece_length_;
  unsigned pieces_;  // That are not empty, but at least one.
  int step_;
  int sum_rows_;
  Rows sums_;
};

}  // namespace samebit::cpu
