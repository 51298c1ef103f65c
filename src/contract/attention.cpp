#include "contract/attention.hpp"

#include <algorithm>
#include <bit>

namespace samebit {
namespace {

OperandLayout layout_of(const AttentionView& view, DType dtype, const std::array<std::int64_t, 3>& extents) {
  constexpr std::int64_t longest_stride = std::int64_t{1} << 36;  // TMA takes strides below 2^40 bytes.
  const int size = size_of(dtype);
  if (view.strides[3] != 1) return {dtype, Contiguous::neither, size};
  std::uint64_t bytes = reinterpret_cast<std::uintptr_t>(view.data) | 16U;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::int64_t stride = view.strides.at(axis);
    if (extents.at(axis) > 1) bytes |= (stride > 0 && stride < longest_stride ? stride : 1) * size;
  }
  return {dtype, Contiguous::along_row, 1 << std::countr_zero(bytes)};
}

std::int64_t integer_at(const AttentionView& view, std::int64_t first, std::int64_t second = 0) {
  return static_cast<const std::int32_t*>(view.data)[view.offset(first, second)];
}

}  // namespace

AttentionProblem problem_of(const AttentionCall& call) {
  const AttentionShape& shape = call.shape;
  const std::array<std::int64_t, 3> of_queries{call.q_offsets ? 1 : shape.batch, shape.tokens, shape.heads};
  const std::array of_cache{shape.pages, shape.page_size, shape.kv_heads};
  return {.shape = shape,
          .q = layout_of(call.q, call.dtype, of_queries),
          .k = layout_of(call.k, call.dtype, of_cache),
          .v = layout_of(call.v, call.dtype, of_cache),
          .out = layout_of(call.out, call.dtype, of_queries),
          .has_lse = call.lse.has_value(),
          .has_q_offsets = call.q_offsets.has_value(),
          .has_kv_starts = call.kv_starts.has_value(),
          .has_kv_lens = call.kv_lens.has_value(),
          .is_paged = call.page_table.has_value(),
          .arithmetic = call.arithmetic};
}

AttentionSequence::AttentionSequence(const AttentionCall& call, std::int64_t index)
    : call(call), index(index), end(call.shape.capacity()) {
  const AttentionShape& shape = call.shape;
  std::int64_t count = shape.tokens;
  if (call.q_offsets) {
    first_token = std::clamp<std::int64_t>(integer_at(*call.q_offsets, index), 0, shape.tokens);
    count = std::clamp(integer_at(*call.q_offsets, index + 1), first_token, shape.tokens) - first_token;
  }
  if (call.kv_lens) end = std::clamp<std::int64_t>(integer_at(*call.kv_lens, index), 0, end);
  if (call.kv_starts) start = std::clamp(integer_at(*call.kv_starts, index), -max_attention_extent, end);
  queries = std::min(count, shape.queries);
  first_slot = end - count;
}

SlotRange AttentionSequence::visible(std::int64_t query) const {
  const std::int64_t slot = first_slot + query;
  return {std::max<std::int64_t>({slot - call.shape.back, start, 0}), std::min(slot + call.shape.ahead + 1, end)};
}

std::int64_t AttentionSequence::offset_of(const AttentionView& cache, std::int64_t slot, std::int64_t kv_head) const {
  const AttentionShape& shape = call.shape;
  const std::int64_t page = call.page_table ? integer_at(*call.page_table, index, slot / shape.page_size) : index;
  return cache.offset(std::clamp<std::int64_t>(page, 0, shape.pages - 1), slot % shape.page_size, kv_head);
}

std::int64_t AttentionSequence::offset_of_query(const AttentionView& view, std::int64_t query,
                                                std::int64_t head) const {
  return view.offset(call.q_offsets ? 0 : index, first_token + query, head);
}

}  // namespace samebit
