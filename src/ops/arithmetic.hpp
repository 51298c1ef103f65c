#pragma once

#include <string_view>

#include "contract/contract.hpp"
#include "ops/matmul_operand.hpp"
#include "target/target.hpp"

namespace samebit {

class Context;

/// What a call says about its arithmetic.
struct ArithmeticRequest {
  DType a = DType::f32;
  DType b = DType::f32;
  std::string_view contract;  ///< Empty is the device's default for the types.
  Compute compute = Compute::as_stored;
  int k_pieces = 1;
  bool int_dot = false;
  std::string_view op = "matmul";  ///< Begins a refusal.
};

ArithmeticRequest arithmetic_request(const Tensor& a, const RightOperand& b, const MatmulOptions& options);

/// The arithmetic that the call gets on a device. Throws if the request is wrong or the device fails its probe.
Arithmetic resolve_arithmetic(Context& context, const ArithmeticRequest& request);

/// The same for a caller's call, which the context's policy must allow too.
Arithmetic allowed_arithmetic(Context& context, const ArithmeticRequest& request);

/// The same for a device that does what its target is expected to.
Arithmetic resolve_arithmetic(const Target& target, const ArithmeticRequest& request);

/// Every `mma-*` contract is the same instructions. Which of them they compute on a device is its probe's finding.
Arithmetic as_generated(Arithmetic arithmetic, const Target& target);

}  // namespace samebit
