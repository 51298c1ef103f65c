#pragma once

#include "compiler/ir/declarations.hpp"
#include "contract/attention.hpp"

namespace samebit {

/// After a segment's accumulator in the workspace come its peak and its sum, in one more vector.
inline constexpr int partial_tail = 4;

/// The scalars and tensors of attention's kernels, in the order of `gpu_attention_arguments`. A tensor that the
/// problem lacks has no axes.
struct AttentionInterface {
  /// `packed_heads` divides the heads of a group.
  explicit AttentionInterface(const AttentionProblem& problem, int packed_heads = 1, bool is_split = false);

  ir::Interface declared;
  // As in AttentionShape.
  ir::Expr batch, tokens, queries, kv_heads, group, pages, page_size, pages_each, back, ahead;
  ir::Expr segments;  ///< The most that one sequence's queries can see.
  ir::Expr scale;
  int q = 0, k = 0, v = 0, q_offsets = 0, kv_starts = 0, kv_lens = 0, page_table = 0, out = 0, lse = 0;
  int partials = 0;  ///< Of a split: [batch * queries, heads, segments, head_size + partial_tail].
};

/// The value of the scalar `segments`.
std::int64_t visible_segments(const AttentionShape& shape, bool has_kv_starts);

}  // namespace samebit
