#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "contract/matmul.hpp"

namespace samebit::test {

using Extents = std::vector<std::int64_t>;

/// Fills every byte that is no element. It reads as NaN in each type, and differs from the NaN that a call writes.
inline constexpr std::byte poison{0xFF};

/// How a stack of matrices lies in memory. A run is a row, or a column if the tensor is transposed.
struct Placement {
  DType dtype = DType::bf16;
  bool transposed = false;
  std::int64_t step = 1;         ///< Between the elements of a run; may be zero or negative.
  std::int64_t gap = 0;          ///< Unused elements after each run, and again after each matrix.
  std::int64_t run_order = 1;    ///< -1 stores the last run first; 0 makes all runs one.
  std::int64_t batch_order = 1;  ///< The same for matrices.
  std::int64_t offset = 0;       ///< Elements past an aligned address.
  std::optional<Extents> batch;  ///< Its own leading axes, if it is broadcast to the output's.
};

/// A tensor on the host, with poison between its elements and on both sides.
class GuardedTensor {
 public:
  GuardedTensor(const Placement& placement, const Extents& batch, std::int64_t rows, std::int64_t cols,
                std::size_t guard_bytes);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::int64_t rows() const { return shape_.end()[-2]; }
  [[nodiscard]] std::int64_t cols() const { return shape_.back(); }
  /// Counts the output's matrices, also where this tensor is broadcast.
  [[nodiscard]] std::int64_t matrices() const { return static_cast<std::int64_t>(matrix_starts_.size()); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  [[nodiscard]] std::span<std::byte> bytes() { return bytes_; }

  [[nodiscard]] std::uint32_t get(std::int64_t matrix, std::int64_t row, std::int64_t col) const;
  void set(std::int64_t matrix, std::int64_t row, std::int64_t col, std::uint32_t bits);

  /// The tensor within a copy of `bytes()` that starts at `base`.
  [[nodiscard]] Tensor at(const std::byte* base) const;
  [[nodiscard]] Tensor on_host() const { return at(bytes_.data()); }
  [[nodiscard]] MatrixView view(std::int64_t matrix) const;

  /// Empty if `found` equals `bytes()`. Otherwise it counts and locates the wrong elements and the stray writes.
  [[nodiscard]] std::string difference(std::span<const std::byte> found) const;

  /// `bf16[2,5,7]/[35,7,1]+1`: shape, strides and misalignment.
  [[nodiscard]] std::string text() const;

 private:
  [[nodiscard]] std::size_t byte_of(std::int64_t matrix, std::int64_t row, std::int64_t col) const;

  DType dtype_;
  std::int64_t misalignment_;
  Extents shape_;
  Extents strides_;
  std::int64_t origin_ = 0;  ///< In elements from the start of the bytes, as are the starts of the matrices.
  Extents matrix_starts_;
  std::vector<std::byte> bytes_;
};

}  // namespace samebit::test
