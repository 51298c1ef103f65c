#pragma once

#include <string>

#include "io/trace.hpp"
#include "ops/matmul_operand.hpp"

namespace samebit {

struct CallDescription;
struct MatmulProblem;

/// Notes what a call asked of its arithmetic.
void describe_request(const std::string& contract, Compute compute, std::vector<TracedSetting>& settings);

/// That of a traced call that was described so.
struct TracedArithmetic {
  explicit TracedArithmetic(const TracedCall& call);

  // These give its bits on any device that has its contract.
  std::string contract;
  Compute compute;
  int k_pieces;
  // Another device may resolve these to other arithmetic.
  std::string asked_contract;
  Compute asked_compute;
};

/// How traces and graph guards see a checked call.
CallDescription describe_matmul(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options,
                                const MatmulProblem& problem);

/// The inverse: arguments that give a traced call's bits on any device that has its contract.
struct TracedMatmul {
  /// Its tensors are the call's views.
  explicit TracedMatmul(const TracedCall& call);

  Tensor a, out;
  RightOperand b;
  TracedArithmetic arithmetic;
  MatmulOptions options;
};

}  // namespace samebit
