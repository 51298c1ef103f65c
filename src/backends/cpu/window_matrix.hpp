#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/conv_kernels.hpp"

namespace samebit::cpu {

/// Some rows or some columns.
struct Range {
  std::int64_t first;
  int count;
};

struct Digit {
  std::int64_t extent = 1;
  Place step;
};

/// An index of a matrix that stands for up to three of a tensor's, such as image, row and column.
class WindowAxis {
 public:
  WindowAxis() = default;
  /// Joins the digits that one step leads through, so that runs are as long as they can be.
  explicit WindowAxis(const Digit& fast, const Digit& middle = {}, const Digit& slow = {});

  /// The fastest first.
  [[nodiscard]] const std::array<Digit, 3>& digits() const { return digits_; }
  [[nodiscard]] std::int64_t size() const { return digits_[0].extent * digits_[1].extent * digits_[2].extent; }
  [[nodiscard]] Place at(std::int64_t index) const;
  /// Writes `origin + at(index)` for each index of the range, and returns them.
  std::span<const Place> list(Range range, const Place& origin, Place* to) const;

 private:
  std::array<Digit, 3> digits_;
};

/// A tensor seen as a matrix for each group. An element's place is the sum of the origin, its row's, its column's and
/// its group's, and it is +0 unless the coordinates lie within height x width.
struct WindowMatrix {
  void* data = nullptr;
  DType dtype = DType::f32;
  Place origin;
  std::int64_t height = 1, width = 1;
  WindowAxis rows, cols, groups;

  [[nodiscard]] WindowMatrix transposed() const;
  [[nodiscard]] WindowMatrix of_group(std::int64_t group) const;
  /// One column of each group's matrix, side by side.
  [[nodiscard]] WindowMatrix across_groups(std::int64_t col) const;
};

/// Widens part of the first group's matrix to f32, and zero-fills each row up to `width`.
void load_windows(const ConvKernels& kernels, const WindowMatrix& matrix, Range rows, Range cols, int width, Rows to);

/// Writes part of the first group's matrix, which has no padding, through the epilogue.
void store_windows(const ConvKernels& kernels, const WindowMatrix& matrix, Range rows, Range cols, Rows sums,
                   Bias bias);

}  // namespace samebit::cpu
