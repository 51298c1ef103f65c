#include "ops/attention_usage.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "device/elements.hpp"
#include "ops/host_matrix.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {
namespace {

/// A call with nothing but its shape, and its integers on the host.
class HostSequences {
 public:
  HostSequences(Backend& backend, const Sequences& sequences, const AttentionShape& shape) : call_{.shape = shape} {
    const auto copy = [&](const std::optional<Tensor>& tensor) -> std::optional<AttentionView> {
      if (!tensor || is_empty(*tensor)) return std::nullopt;
      const std::string bytes = read_elements(backend, *tensor);
      std::vector<std::int32_t>& values = integers_.emplace_back(bytes.size() / sizeof(std::int32_t));
      std::memcpy(values.data(), bytes.data(), bytes.size());
      return view_with_rank({values.data(), DType::i32, tensor->shape()}, tensor->rank());
    };
    call_.q_offsets = copy(sequences.q_offsets);
    call_.kv_starts = copy(sequences.kv_starts);
    call_.kv_lens = copy(sequences.kv_lens);
    call_.page_table = copy(sequences.page_table);
  }

  AttentionSequence operator[](std::int64_t index) const { return {call_, index}; }

 private:
  AttentionCall call_;
  std::deque<std::vector<std::int32_t>> integers_;
};

std::int64_t count_of_parts(const AttentionShape& shape, Usage usage, bool is_packed) {
  if (usage == Usage::new_tokens) return (is_packed ? 1 : shape.batch) * shape.tokens;
  return usage == Usage::real_slots ? shape.pages * shape.page_size : shape.batch * shape.pages_each;
}

/// A part is a token, a slot or an entry.
void mark_used(const AttentionSequence& sequence, Usage usage, std::vector<bool>& is_used) {
  const AttentionShape& shape = sequence.call.shape;
  if (usage == Usage::new_tokens) {
    const AttentionView tokens{nullptr, {shape.tokens, 1}};
    for (std::int64_t query = 0; query < sequence.queries; ++query)
      is_used[sequence.offset_of_query(tokens, query, 0)] = true;
    return;
  }
  const AttentionView slots{nullptr, {shape.page_size, 1}};
  for (std::int64_t slot = std::max<std::int64_t>(sequence.start, 0); slot < sequence.end; ++slot) {
    is_used[usage == Usage::real_slots ? sequence.offset_of(slots, slot, 0)
                                       : sequence.index * shape.pages_each + slot / shape.page_size] = true;
  }
}

}  // namespace

void blank_unused(Backend& backend, const Sequences& sequences, const AttentionShape& shape, Usage usage,
                  const Tensor& tensor, std::string& elements) {
  if (elements.empty() || (usage != Usage::new_tokens && shape.capacity() == 0)) return;
  AttentionShape dense = shape;
  // A batch with a stride of 0 counts as one page in the call.
  if (usage == Usage::real_slots) dense.pages = broadcast_extent(tensor, 3);
  const HostSequences on_host(backend, sequences, dense);
  std::vector<bool> is_used(count_of_parts(dense, usage, sequences.q_offsets.has_value()));
  for (std::int64_t index = 0; index < shape.batch; ++index) mark_used(on_host[index], usage, is_used);
  const std::size_t part_bytes = elements.size() / is_used.size();
  for (std::size_t part = 0; part < is_used.size(); ++part) {
    if (!is_used[part]) std::memset(&elements[part * part_bytes], static_cast<int>(poison), part_bytes);
  }
}

}  // namespace samebit
