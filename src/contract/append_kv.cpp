#include "contract/append_kv.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace samebit {
namespace {

std::int64_t integer_at(const AttentionView& view, std::int64_t first, std::int64_t second = 0) {
  return static_cast<const std::int32_t*>(view.data)[view.offset(first, second)];
}

/// The last sequence that starts at or before a packed token. By bisection, which finds one even if the offsets do not
/// ascend.
std::int64_t sequence_of(const AppendCall& call, std::int64_t token) {
  const std::int64_t last = call.shape.batch - 1;
  std::int64_t sequence = 0;
  for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(last)); step > 0; step /= 2) {
    const std::int64_t later = std::min(sequence + step, last);
    if (integer_at(*call.q_offsets, later) <= token) sequence = later;
  }
  return sequence;
}

}  // namespace

AppendProblem problem_of(const AppendCall& call) {
  const AttentionShape& shape = call.shape;
  const int size = size_of(call.dtype);
  std::uint64_t bytes = 16U | static_cast<unsigned>(shape.head_size * size);
  const auto include = [&](const AttentionView& view, const std::array<std::int64_t, 3>& extents) {
    bytes |= reinterpret_cast<std::uintptr_t>(view.data) | (view.strides[3] == 1 ? 0 : size);
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
      bytes |= extents.at(axis) > 1 ? view.strides.at(axis) * size : 0;
  };
  for (const AttentionView* view : {&call.k, &call.v}) include(*view, {call.rows(), shape.tokens, shape.kv_heads});
  for (const AttentionView* view : {&call.k_cache, &call.v_cache})
    include(*view, {shape.pages, shape.page_size, shape.kv_heads});
  return {.dtype = call.dtype,
          .vector_bytes = 1 << std::countr_zero(bytes),
          .has_q_offsets = call.q_offsets.has_value(),
          .has_kv_starts = call.kv_starts.has_value(),
          .has_kv_lens = call.kv_lens.has_value(),
          .is_paged = call.page_table.has_value()};
}

std::optional<CacheSlot> destination_of(const AppendCall& call, std::int64_t row, std::int64_t token) {
  const AttentionShape& shape = call.shape;
  const std::int64_t sequence = call.q_offsets ? sequence_of(call, token) : row;
  std::int64_t end = shape.tokens;
  if (call.q_offsets) {
    const std::int64_t first = std::clamp<std::int64_t>(integer_at(*call.q_offsets, sequence), 0, shape.tokens);
    end = std::clamp(integer_at(*call.q_offsets, sequence + 1), first, shape.tokens);
    if (token < first || token >= std::min(end, first + shape.queries)) return std::nullopt;
  }
  const std::int64_t length = call.kv_lens ? integer_at(*call.kv_lens, sequence) : shape.capacity();
  const std::int64_t start = call.kv_starts ? integer_at(*call.kv_starts, sequence) : 0;
  const std::int64_t slot = length - (end - token);
  if (slot < 0 || slot < start || slot >= shape.capacity()) return std::nullopt;
  const std::int64_t page = call.page_table ? integer_at(*call.page_table, sequence, slot / shape.page_size) : sequence;
  if (page < 0 || page >= shape.pages) return std::nullopt;
  return CacheSlot{page, slot % shape.page_size};
}

void reference_append_kv(const AppendCall& call) {
  const AttentionShape& shape = call.shape;
  const int size = size_of(call.dtype);
  for (std::int64_t index = 0; index < call.rows() * shape.tokens; ++index) {
    const std::int64_t row = index / shape.tokens, token = index % shape.tokens;
    const std::optional<CacheSlot> to = destination_of(call, row, token);
    for (std::int64_t element = 0; to && element < shape.kv_heads * shape.head_size; ++element) {
      const std::int64_t head = element / shape.head_size, channel = element % shape.head_size;
      for (const auto& [from, cache] : {std::pair(call.k, call.k_cache), std::pair(call.v, call.v_cache)}) {
        std::memcpy(static_cast<std::byte*>(cache.data) + cache.offset(to->page, to->slot, head, channel) * size,
                    static_cast<const std::byte*>(from.data) + from.offset(row, token, head, channel) * size, size);
      }
    }
  }
}

}  // namespace samebit
