#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "contract/attention.hpp"
#include "ops/tensor_checks.hpp"
#include "samebit/attention.hpp"

// What the ops that take `Sequences` require of them. Nothing here allocates, unless it throws.
namespace samebit {

/// Where a checked call's tokens lie.
struct BoundSequences {
  /// Queries see all keys. A cache with no slot is one page of size 0, with no table. If there is no new token, `batch`
  /// or `tokens` is 0.
  AttentionShape shape;
  std::optional<AttentionView> q_offsets, kv_starts, kv_lens, page_table;
};

/// Throws unless the new tokens [B, T, heads, D], the two caches and the integers fit each other and the limits. It
/// does not compare the heads and channels of the tokens with the caches', and takes any D.
BoundSequences bind_sequences(std::string_view op, const Sequences& sequences, NamedArgument tokens, NamedArgument k,
                              NamedArgument v);

/// `q_offsets`, `kv_starts`, `kv_lens` and `page_table`.
std::array<NamedArgument, 4> tensors_of(const Sequences& sequences);

/// The tensor as one of `rank` axes, with leading ones added. An axis along which nothing moves has stride 0.
AttentionView view_with_rank(const Tensor& tensor, int rank);

}  // namespace samebit
