#include "ops/class_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace samebit {
namespace {

constexpr std::int64_t second_bucket_top = 8;

}  // namespace

std::string bucket_text(std::int64_t rows) {
  if (rows <= 1) return "1";
  if (rows <= second_bucket_top) return "2-8";
  const std::uint64_t top = std::bit_ceil(static_cast<std::uint64_t>(rows));
  return fmt::format("{}-{}", top / 2 + 1, top);
}

std::vector<std::int64_t> batch_ladder(std::int64_t most) {
  std::vector<std::int64_t> ladder;
  for (std::int64_t size = 1; size < most; size = std::max(2 * size, second_bucket_top)) ladder.push_back(size);
  ladder.push_back(most);
  return ladder;
}

std::string layout_text(const OperandLayout& layout) {
  static constexpr std::array<std::string_view, 3> orders{"rows", "columns", "strided"};
  return fmt::format("{}/{}/{}{}{}", name_of(layout.dtype), orders.at(static_cast<std::size_t>(layout.contiguous)),
                     layout.vector_bytes, layout.on_host ? "/host" : "", layout.is_constant ? "/constant" : "");
}

}  // namespace samebit
