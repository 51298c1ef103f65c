#pragma once

#include <cstdint>
#include <optional>

#include "contract/attention.hpp"

namespace samebit {

inline constexpr int max_appended_head_size = 1 << 18;

/// One checked call. Its integers are those of an `AttentionCall`, and may hold anything.
struct AppendCall {
  AttentionShape shape;  ///< The new tokens stand for the queries. Without a page table, `pages` is the batch.
  DType dtype = DType::f32;
  AttentionView k, v;              ///< [batch, or 1 with q_offsets; tokens, kv_heads, head_size]
  AttentionView k_cache, v_cache;  ///< [pages, page_size, kv_heads, head_size]
  std::optional<AttentionView> q_offsets, kv_starts, kv_lens, page_table;

  /// The extent of the first axis of k and v.
  [[nodiscard]] std::int64_t rows() const { return q_offsets ? 1 : shape.batch; }
};

/// All of a call that its kernel depends on.
struct AppendProblem {
  DType dtype = DType::f32;
  int vector_bytes = 4;  ///< The widest access that suits every tensor.
  bool has_q_offsets = false, has_kv_starts = false, has_kv_lens = false, is_paged = false;
};

AppendProblem problem_of(const AppendCall& call);

struct CacheSlot {
  std::int64_t page, slot;
};

/// Where a token of k and v goes; nowhere if it is dropped. Unlike attention it clamps no length or page number, as
/// that would overwrite another token. The call's memory is on the host.
std::optional<CacheSlot> destination_of(const AppendCall& call, std::int64_t row, std::int64_t token);

/// Copies each element's bits. If two tokens have one destination, any mixture of them is right.
void reference_append_kv(const AppendCall& call);

}  // namespace samebit
