#pragma once

#include <cstdint>
#include <string>

#include "device/backend.hpp"
#include "ops/attention_sequences.hpp"

namespace samebit {

/// Which elements of a tensor belong to a sequence.
enum class Usage : std::uint8_t {
  new_tokens,  ///< Of [B, T, ...] or, packed, [T, ...]: those that are computed.
  real_slots,  ///< Of a cache: from each sequence's first token to its last.
  real_pages,  ///< Of a page table: the entries for those slots.
};

/// Overwrites the rest of a tensor's dense elements with `poison`. It reads the sequences' integers from the device.
void blank_unused(Backend& backend, const Sequences& sequences, const AttentionShape& shape, Usage usage,
                  const Tensor& tensor, std::string& elements);

}  // namespace samebit
