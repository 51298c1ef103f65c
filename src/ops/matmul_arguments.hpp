#pragma once

#include "ops/matmul_operand.hpp"

namespace samebit {

/// Whether `c` is read. The bits are tested, as the caller's floating-point mode may treat a subnormal as zero.
bool reads_c(const MatmulOptions& options);

/// Throws unless ranks, types, extents and strides make a matmul.
void check_matmul_shapes(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options);

/// Throws unless the memory of a call with sound shapes is present, and what is written overlaps nothing else.
void check_matmul_memory(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options);

/// The extent along an axis counted from the last, which is 0; 1 where the tensor has no such axis.
inline std::int64_t broadcast_extent(const Tensor& tensor, int from_last) {
  return from_last < tensor.rank() ? tensor.shape()[tensor.rank() - 1 - from_last] : 1;
}

/// The stride along such an axis; 0 where the tensor broadcasts.
inline std::int64_t broadcast_stride(const Tensor& tensor, int from_last) {
  return broadcast_extent(tensor, from_last) > 1 ? tensor.strides()[tensor.rank() - 1 - from_last] : 0;
}

}  // namespace samebit
