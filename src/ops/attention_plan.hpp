#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/arithmetic.hpp"
#include "ops/attention_sequences.hpp"

namespace samebit {

/// A public call. What it refers to must outlive it.
struct AttentionArguments {
  static constexpr std::size_t input_count = 7, tensor_count = 9;

  const Tensor &q, &k, &v, &out;
  const AttentionOptions& options;

  /// In the order of `gpu_attention_arguments`, where the outputs come last.
  [[nodiscard]] std::array<NamedArgument, tensor_count> tensors() const;
};

inline ArithmeticRequest attention_request(DType dtype, std::string_view contract) {
  return {.a = dtype, .b = dtype, .contract = contract, .op = "attention"};
}

/// The call, but for its arithmetic. Throws unless types, shapes and settings suit the op. It never allocates.
AttentionCall plan_attention(const AttentionArguments& arguments);

/// Whether there is no query to compute.
inline bool is_empty(const AttentionShape& shape) { return shape.batch == 0 || shape.tokens == 0 || shape.heads == 0; }

/// Throws unless the memory of a planned call is present, and the outputs overlap nothing.
void check_attention_memory(const AttentionArguments& arguments);

}  // namespace samebit
