#include "ops/judging.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/number.hpp"
#include "ops/routes.hpp"

namespace samebit {
namespace {

template <class Bits>
std::int64_t count_as(std::span<const std::byte> memory) {
  std::int64_t count = 0;
  for (std::size_t at = 0; at < memory.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &memory[at], sizeof bits);
    count += bits != static_cast<Bits>(-1);
  }
  return count;
}

}  // namespace

std::vector<std::int64_t> spread(std::int64_t extent, std::int64_t count) {
  std::vector<std::int64_t> indices(std::min(extent, std::max<std::int64_t>(count, 2)));
  const std::int64_t parts = std::ssize(indices);
  std::minstd_rand random;
  for (std::int64_t part = 0; part < parts; ++part) {
    const std::int64_t first = part * extent / parts;
    indices[part] = first + static_cast<std::int64_t>(random()) % ((part + 1) * extent / parts - first);
  }
  indices.front() = 0;
  indices.back() = extent - 1;
  return indices;
}

std::int64_t count_written(std::span<const std::byte> memory, DType dtype) {
  if (size_of(dtype) == 8) return count_as<std::uint64_t>(memory);
  return size_of(dtype) == 4 ? count_as<std::uint32_t>(memory) : count_as<std::uint16_t>(memory);
}

std::vector<std::byte> download(Backend& backend, std::span<const std::byte> memory) {
  std::vector<std::byte> bytes(memory.size());
  if (!bytes.empty()) backend.download(bytes.data(), memory.data(), bytes.size());
  return bytes;
}

std::uint32_t noise_at(int tensor, std::int64_t row, std::int64_t col) {
  const std::uint64_t bits = mixed(tensor + 1, row, col);
  return static_cast<std::uint32_t>(mixed(bits >> 29U, bits) >> 32U);
}

}  // namespace samebit
