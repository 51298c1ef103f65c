#include "io/stored_tensor.hpp"

#include <algorithm>
#include <array>

#include "base/number.hpp"

namespace samebit {
namespace {

constexpr std::array<std::string_view, 6> type_of_dtype{"F32", "F16", "BF16", "I32", "I64", "I8"};

}  // namespace

std::optional<DType> StoredTensor::dtype() const {
  const auto* found = std::find(type_of_dtype.begin(), type_of_dtype.end(), type);
  if (found == type_of_dtype.end()) return std::nullopt;
  return static_cast<DType>(found - type_of_dtype.begin());
}

std::optional<DType> StoredTensor::real_dtype() const { return dtype() && is_real(*dtype()) ? dtype() : std::nullopt; }

std::string_view stored_type_of(DType dtype) { return type_of_dtype.at(static_cast<std::size_t>(dtype)); }

std::size_t require_apart(const StoredTensors& tensors) {
  std::multimap<const char*, const StoredTensors::value_type*> by_address;
  for (const auto& entry : tensors) {
    if (!entry.second.bytes.data.empty()) by_address.emplace(entry.second.bytes.data.data(), &entry);
  }
  const char* next = nullptr;
  std::size_t covered = 0;
  for (const auto& [address, entry] : by_address) {
    const FileBytes& bytes = entry->second.bytes;
    if (covered > 0 && address < next) fail_in(bytes.path, "tensor '{}' overlaps another", entry->first);
    next = address + bytes.data.size();
    covered += bytes.data.size();
  }
  return covered;
}

}  // namespace samebit
