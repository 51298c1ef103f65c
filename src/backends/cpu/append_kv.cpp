#include "backends/cpu/append_kv.hpp"

#include <cstring>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/threads.hpp"

namespace samebit {
namespace {

/// A task copies about so much, since less does not pay for waking a thread.
constexpr std::int64_t task_bytes = 1 << 18;

void copy_token(const AppendCall& call, const AttentionView& from, std::int64_t source, const AttentionView& to,
                std::int64_t destination) {
  const std::int64_t size = size_of(call.dtype), channels = call.shape.head_size;
  const std::int64_t run = from.strides[3] == 1 && to.strides[3] == 1 ? channels : 1;
  for (std::int64_t head = 0; head < call.shape.kv_heads; ++head) {
    for (std::int64_t channel = 0; channel < channels; channel += run) {
      std::memcpy(static_cast<std::byte*>(to.data) + (destination + to.offset(0, 0, head, channel)) * size,
                  static_cast<const std::byte*>(from.data) + (source + from.offset(0, 0, head, channel)) * size,
                  run * size);
    }
  }
}

}  // namespace

void cpu_append_kv(const AppendCall& call) {
  const AttentionShape& shape = call.shape;
  const std::int64_t count = call.rows() * shape.tokens;
  const std::int64_t each = ceil_div(task_bytes, 2 * shape.kv_heads * shape.head_size * size_of(call.dtype));
  cpu::for_each_task(cpu::this_machine().threads, ceil_div(count, each), [&](std::int64_t task) {
    for (std::int64_t index = task * each; index < std::min(count, (task + 1) * each); ++index) {
      const std::int64_t row = index / shape.tokens, token = index % shape.tokens;
      const std::optional<CacheSlot> to = destination_of(call, row, token);
      if (!to) continue;
      copy_token(call, call.k, call.k.offset(row, token), call.k_cache, call.k_cache.offset(to->page, to->slot));
      copy_token(call, call.v, call.v.offset(row, token), call.v_cache, call.v_cache.offset(to->page, to->slot));
    }
  });
}

}  // namespace samebit
