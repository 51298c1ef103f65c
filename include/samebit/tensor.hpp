#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace samebit {

/// Ops compute on the first three. The integers are for tokens, positions, seeds and the codes of weights.
enum class DType : std::uint8_t { f32, f16, bf16, i32, i64, i8 };

/// A view of memory that the caller owns, on the device that the call names. Strides count elements, and may be zero
/// or negative. `data` needs the alignment of one element only. Inputs are never written.
class Tensor {
 public:
  static constexpr int max_rank = 8;
  using Dims = std::span<const std::int64_t>;

  /// With no strides the tensor is dense, last axis fastest.
  Tensor(const void* data, DType dtype, Dims shape, Dims strides = {});
  Tensor(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
         std::initializer_list<std::int64_t> strides = {})
      : Tensor(data, dtype, Dims(shape.begin(), shape.size()), Dims(strides.begin(), strides.size())) {}

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] Dims shape() const { return Dims(shape_).first(rank_); }
  [[nodiscard]] Dims strides() const { return Dims(strides_).first(rank_); }

  /// The same memory with the last two axes exchanged.
  [[nodiscard]] Tensor transposed() const;

 private:
  void* data_;
  DType dtype_;
  int rank_;
  std::array<std::int64_t, max_rank> shape_{};
  std::array<std::int64_t, max_rank> strides_{};
};

}  // namespace samebit
