#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "contract/contract.hpp"
#include "contract/matmul.hpp"

namespace samebit {

/// The order of a query's keys. Counted from the sequence's first real token, key p lies in block p / attention_block
/// and in segment p / attention_segment, and its weight is added to strand p / 2 % attention_strands.
inline constexpr int attention_block = 64, attention_segment = 512, attention_strands = 4;

inline constexpr std::array attention_head_sizes{64, 96, 128, 256};
/// The limit on sequences, on query tokens, on a sequence's slots, and on how far before slot 0 it may start.
inline constexpr std::int64_t max_attention_extent = 1 << 27;
inline constexpr std::int64_t max_attention_heads = 1 << 12;
inline constexpr std::int64_t unlimited_reach = 4 * max_attention_extent;
inline constexpr float min_attention_scale = 0x1p-60F, max_attention_scale = 0x1p60F;

/// Strides count elements, along the tensor's own axes; those that it lacks are 0.
struct AttentionView {
  void* data = nullptr;
  std::array<std::int64_t, 4> strides{};

  [[nodiscard]] std::int64_t offset(std::int64_t first, std::int64_t second = 0, std::int64_t third = 0,
                                    std::int64_t fourth = 0) const {
    return first * strides[0] + second * strides[1] + third * strides[2] + fourth * strides[3];
  }
};

/// The extents of a call, and what its queries see.
struct AttentionShape {
  std::int64_t batch = 1;    ///< Sequences.
  std::int64_t tokens = 1;   ///< Along the second axis of q.
  std::int64_t queries = 1;  ///< The most that are computed for one sequence. Without q_offsets, `tokens`.
  std::int64_t heads = 1, kv_heads = 1;
  int head_size = 128;
  /// The first two axes of k and v. Without a page table, `pages` is the batch, or 1 if all sequences share the memory.
  std::int64_t pages = 1, page_size = 1;
  std::int64_t pages_each = 1;  ///< The width of the page table; 1 without one.
  /// A query at slot s sees the real keys from s - back to s + ahead.
  std::int64_t back = unlimited_reach, ahead = unlimited_reach;

  bool operator==(const AttentionShape&) const = default;
  /// The slots of one sequence.
  [[nodiscard]] std::int64_t capacity() const { return page_size * pages_each; }
  [[nodiscard]] std::int64_t group() const { return heads / kv_heads; }
};

/// One checked call. Its integers are i32, and may hold anything.
struct AttentionCall {
  AttentionShape shape;
  DType dtype = DType::f32;                 ///< Of q, k, v and out.
  AttentionView q, out;                     ///< [batch, or 1 with q_offsets; tokens, heads, head_size]
  AttentionView k, v;                       ///< [pages, page_size, kv_heads, head_size]
  std::optional<AttentionView> lse;         ///< f32, like out without its last axis.
  std::optional<AttentionView> q_offsets;   ///< [batch + 1]
  std::optional<AttentionView> kv_starts;   ///< [batch]: the slot of the first real token, negative if it is cropped.
  std::optional<AttentionView> kv_lens;     ///< [batch]: the slot after the last.
  std::optional<AttentionView> page_table;  ///< [batch, pages_each]
  float scale = 1;
  Arithmetic arithmetic;  ///< Of both products. Its k_pieces is 1.
};

/// A call without its addresses, strides and scale: all that decides which schedules are legal.
struct AttentionProblem {
  AttentionShape shape;
  OperandLayout q, k, v, out;  ///< `along_row` if a head's channels are adjacent; else `neither`.
  bool has_lse = false, has_q_offsets = false, has_kv_starts = false, has_kv_lens = false, is_paged = false;
  Arithmetic arithmetic;

  bool operator==(const AttentionProblem&) const = default;
  [[nodiscard]] DType dtype() const { return q.dtype; }
};

AttentionProblem problem_of(const AttentionCall& call);

/// What a weight is rounded to before it multiplies a value.
constexpr Format weight_format(DType dtype, const Arithmetic& arithmetic) {
  return arithmetic.operands == Format::f32 ? format_of(dtype) : arithmetic.operands;
}

/// The `k_pieces` of a score. In f32, one chain's rounding errors would outweigh all the others.
constexpr int score_pieces(DType dtype, const Arithmetic& arithmetic) {
  return weight_format(dtype, arithmetic) == Format::f32 ? 2 : 1;
}

/// Slots of one sequence. It is empty unless `begin` is below `end`.
struct SlotRange {
  std::int64_t begin, end;
};

/// One sequence of a call, with its integers clamped. The call's memory is on the host.
struct AttentionSequence {
  AttentionSequence(const AttentionCall& call, std::int64_t index);

  /// The keys that a query sees.
  [[nodiscard]] SlotRange visible(std::int64_t query) const;
  /// Where a head of k or v starts, for a slot below the capacity.
  [[nodiscard]] std::int64_t offset_of(const AttentionView& cache, std::int64_t slot, std::int64_t kv_head) const;
  /// Where a head of q, out or lse starts.
  [[nodiscard]] std::int64_t offset_of_query(const AttentionView& view, std::int64_t query, std::int64_t head) const;

  const AttentionCall& call;
  std::int64_t index;
  std::int64_t first_token = 0;  ///< Along the second axis of q.
  std::int64_t queries = 0;      ///< That are computed.
  std::int64_t first_slot = 0;   ///< Of query 0. The sequence's queries are its last tokens.
  std::int64_t start = 0, end = 0;
};

/// Writes one head of one query to out and lse, by the definition. The call's memory is on the host.
void reference_attention(const AttentionSequence& sequence, std::int64_t query, std::int64_t head);
/// The same for all.
void reference_attention(const AttentionCall& call);

}  // namespace samebit
