#include "ops/packed_pattern.hpp"

#include <algorithm>
#include <numeric>

namespace samebit {
namespace {

constexpr std::int64_t period_words = 1 << 19;
constexpr std::int64_t max_period_panels = 61;
/// The deadline is looked at after each copy of about this size.
constexpr std::size_t fill_step_bytes = std::size_t{8} << 20;

/// An odd number of panels, so that no tile of a power of two is mistaken for another.
std::int64_t period_of(WeightFormat format, std::int64_t n, std::int64_t k) {
  const std::int64_t fitting = period_words / std::max<std::int64_t>(packed_format(format).words(1, k), 1);
  return std::min(n, (std::min(fitting, max_period_panels) | 1) * panel_rows);
}

}  // namespace

PackedPattern::PackedPattern(WeightFormat format, std::int64_t n, std::int64_t k, Kind kind)
    : n_(n), period_(random_blocks(format, period_of(format, n, k), k, 2)) {
  const IeeeEnvironment environment;
  const std::int64_t blocks = k / block_format(format).weights;
  if (kind == Kind::ordinary) {
    for (const std::int64_t row : sensitive_rows(format, n, k)) {
      multiply_block(period_, row * blocks, 0x1p12F);
      negate_block_into(period_, row * blocks, (row + 1) * blocks - 1);
    }
    return;
  }
  const float tiny = packed_format(format).scales == PackedFormat::Scales::f32 ? 0x1p-117F : 0x1p-9F;
  for (std::int64_t block = 0; block < period_.n * blocks; ++block) {
    if (kind == Kind::tiny && block / blocks % 2 == 1) multiply_block(period_, block, tiny);
    if (kind == Kind::cancelling && block % blocks < blocks / 2) negate_block_into(period_, block, block + blocks / 2);
  }
}

std::vector<std::int64_t> PackedPattern::sensitive_rows(WeightFormat format, std::int64_t n, std::int64_t k) {
  std::vector<std::int64_t> rows;
  if (k < 3 * block_format(format).weights) return rows;
  for (std::int64_t row = 5; row < period_of(format, n, k); row += 31) rows.push_back(row);
  return rows;
}

std::int64_t PackedPattern::half(WeightFormat format, std::int64_t k) {
  const std::int64_t block = block_format(format).weights;
  return std::max<std::int64_t>(k / block / 2, 1) * block;
}

bool PackedPattern::upload(Backend& backend, std::byte* to, const Deadline& deadline) const {
  const auto send = [&](std::size_t offset, std::span<const std::uint32_t> words) {
    if (!words.empty()) backend.upload(to + offset, words.data(), words.size_bytes());
    return words.size_bytes();
  };
  const std::size_t period_bytes = send(0, repack(period_));
  if (period_.n == n_ || period_bytes == 0) return true;

  const std::int64_t whole_rows = n_ - n_ % panel_rows;
  const std::size_t whole_bytes = packed_format(period_.format).words(whole_rows, period_.k) * sizeof(std::uint32_t);
  for (std::size_t filled = period_bytes; filled < whole_bytes;) {
    if (deadline.passed()) return false;
    const std::size_t bytes = std::min({filled, round_up(fill_step_bytes, period_bytes), whole_bytes - filled});
    backend.copy(to + filled, to, bytes);
    filled += bytes;
  }
  std::vector<std::int64_t> last_rows(n_ - whole_rows);
  std::iota(last_rows.begin(), last_rows.end(), whole_rows);
  send(whole_bytes, gather(last_rows));
  return true;
}

std::vector<std::uint32_t> PackedPattern::gather(std::span<const std::int64_t> rows) const {
  QuantizedWeight chosen{period_.format, std::ssize(rows), period_.k};
  for (const std::int64_t row : rows) {
    const WeightBlocks source = rows_of(period_, row % period_.n, 1);
    chosen.blocks.insert(chosen.blocks.end(), source.blocks.begin(), source.blocks.end());
    chosen.scales.insert(chosen.scales.end(), source.scales.begin(), source.scales.end());
  }
  return repack(chosen);
}

}  // namespace samebit
