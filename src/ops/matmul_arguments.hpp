#pragma once

#include "ops/matmul_operand.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {

/// Whether `c` is read. The bits are tested, as the caller's floating-point mode may treat a subnormal as zero.
bool reads_c(const MatmulOptions& options);

/// Throws unless ranks, types, extents and strides make a matmul.
void check_matmul_shapes(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options);

/// Throws unless the memory of a call with sound shapes is present, and what is written overlaps nothing else.
void check_matmul_memory(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options);

}  // namespace samebit
