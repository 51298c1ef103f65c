#pragma once

#include <cstdint>

#include "backends/cpu/window_matrix.hpp"

namespace samebit::cpu {

/// The latest pixels that a depthwise tile has reached, as f32 rows of the tile's groups. Overlapping windows share
/// them, so each is widened, transposed and rounded about once.
class PixelRing {
 public:
  /// The most pixels that a ring of rows this wide holds at once.
  static int most_pixels(int width);

  /// `pixels` is [pixels, groups]. `memory` has 1 + `most_pixels` rows.
  PixelRing(const Kernels& kernels, const WindowMatrix& pixels, Range groups, Format operands, Rows memory);

  /// Pixel i is row `i % size()`, and row -1 is +0.
  [[nodiscard]] Rows rows() const { return rows_; }
  [[nodiscard]] int size() const { return size_; }

  /// Loads what it lacks of the pixels from `first` to `last` that exist. False if they are too many.
  bool try_to_hold(std::int64_t first, std::int64_t last);

 private:
  const Kernels& kernels_;
  WindowMatrix pixels_;
  Range groups_;
  Format operands_;
  Rows rows_;
  int size_ = 0;                      // A power of two. The smaller it is, the more of the ring stays in the caches.
  std::int64_t begin_ = 0, end_ = 0;  // The pixels held.
};

/// As `load_windows` for whole rows of `to`, and then rounds them to `operands`.
void load_rounded(const Kernels& kernels, const WindowMatrix& matrix, Range rows, Range cols, Format operands, Rows to);

}  // namespace samebit::cpu
