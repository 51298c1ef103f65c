#pragma once

#include <optional>
#include <string>

#include "io/trace.hpp"
#include "ops/attention_plan.hpp"

namespace samebit {

class Backend;
struct CallDescription;

/// How traces and graph guards see a checked call. The arguments must outlive the result.
CallDescription describe_attention(Backend& backend, const AttentionArguments& arguments, const AttentionCall& call,
                                   const AttentionProblem& problem);

/// The inverse: arguments that give a traced call's bits on any device that has its contract.
struct TracedAttention {
  /// Its tensors are the call's views.
  explicit TracedAttention(const TracedCall& call);

  [[nodiscard]] AttentionArguments arguments() const { return {q, k, v, out, options}; }

  Tensor q, k, v, out;
  AttentionOptions options;
  std::string asked_contract;  ///< Which another device may resolve to other arithmetic.
};

/// The tensor's axis along which a replay may pick sequences, if any.
std::optional<int> traced_sequence_axis(const TracedCall& call, const TracedTensor& tensor);

/// Of any op that takes them. They are the call's views.
Sequences traced_sequences(const TracedCall& call);

}  // namespace samebit
