#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "samebit/matmul.hpp"
#include "samebit/weight_format.hpp"

namespace samebit {

/// The b of a matmul. For packed weights the tensor has their address and the shape [K, N], and no strides. Its type is
/// then i32, so that it is refused wherever it is mistaken for a plain one.
struct RightOperand : Tensor {
  using Tensor::Tensor;
  RightOperand(const Tensor& plain) : Tensor(plain) {}
  RightOperand(const MatmulOperand& given);
  /// Throws unless the format can hold that shape.
  RightOperand(WeightFormat format, const void* panels, std::int64_t n, std::int64_t k);

  /// The type that its elements are multiplied in.
  [[nodiscard]] DType dtype_beside(const Tensor& a) const { return packed ? a.dtype() : dtype(); }
  /// What it occupies: the tensor itself, or the words of the panels.
  [[nodiscard]] Tensor memory() const;

  std::optional<WeightFormat> packed;
  std::string_view device;  ///< That holds a `PackedWeight`.
};

}  // namespace samebit
