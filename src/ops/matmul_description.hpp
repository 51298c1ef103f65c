#pragma once

#include <string>

#include "io/trace.hpp"
#include "ops/matmul_operand.hpp"

namespace samebit {

struct CallDescription;
struct MatmulProblem;

/// How traces and graph guards see a checked call.
CallDescription describe_matmul(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options,
                                const MatmulProblem& problem);

/// The inverse: arguments that give a traced call's bits on any device that has its contract.
struct TracedMatmul {
  /// Its tensors are the call's views.
  explicit TracedMatmul(const TracedCall& call);

  Tensor a, out;
  RightOperand b;
  MatmulOptions options;
  /// What the caller asked for, which another device may resolve to other arithmetic.
  std::string asked_contract;
  Compute asked_compute;
};

}  // namespace samebit
