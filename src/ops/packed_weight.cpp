#include <algorithm>

#include "contract/packed_panels.hpp"
#include "ops/context.hpp"
#include "samebit/packed.hpp"

namespace samebit {
namespace {

constexpr std::int64_t part_words = 1 << 20;

std::size_t checked_bytes(const WeightBlocks& weights) {
  check_blocks(weights);
  return packed_format(weights.format).words(weights.n, weights.k) * sizeof(std::uint32_t);
}

}  // namespace

PackedWeight::PackedWeight(const Device& device, const WeightBlocks& weights)
    : device_(device), format_(weights.format), n_(weights.n), k_(weights.k), memory_(device, checked_bytes(weights)) {
  if (bytes() == 0) return;
  const std::int64_t part_rows = ceil_div(part_words, packed_format(format_).words(1, k_)) * panel_rows;
  std::byte* to = memory_.data();
  for (std::int64_t first = 0; first < n_; first += part_rows) {
    const std::vector<std::uint32_t> words = repack(rows_of(weights, first, part_rows));
    // The memory is new, so there is no stream of the caller's to wait for.
    context_of(device).backend().upload(to, words.data(), std::span(words).size_bytes());
    to += std::span(words).size_bytes();
  }
}

}  // namespace samebit
