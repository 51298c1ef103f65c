#include "ops/variant_output.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/number.hpp"

namespace samebit {
namespace {

constexpr std::size_t guard_bytes = std::size_t{1} << 20;
/// Of a back end's memory.
constexpr std::size_t alignment = 256;
/// No value that a kernel may rightly write equals both. The first is a NaN in every type.
constexpr std::array poisons{std::byte{0xFF}, std::byte{0x5A}};

}  // namespace

VariantOutput::Extent VariantOutput::extent_of(const Tensor& tensor) {
  Extent extent{0, 1};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    extent.first += std::min<std::int64_t>(reach, 0);
    extent.count += std::abs(reach);
  }
  return extent;
}

double VariantOutput::bytes_for(const Tensor& like) {
  double slots = 1;
  for (int axis = 0; axis < like.rank(); ++axis) {
    slots += static_cast<double>(like.shape()[axis] - 1) * std::abs(static_cast<double>(like.strides()[axis]));
  }
  const double bytes = slots * size_of(like.dtype()) + 2 * guard_bytes + 2 * alignment;
  return 3 * bytes + bytes / size_of(like.dtype()) / 8;
}

VariantOutput::VariantOutput(Backend& backend, const Tensor& like, bool on_host)
    : backend_(backend), element_bytes_(size_of(like.dtype())), tensor_(like) {
  const Extent extent = extent_of(like);
  const std::size_t below = (-extent.first * element_bytes_ + alignment - 1) / alignment * alignment;
  origin_ = (guard_bytes + below + reinterpret_cast<std::uintptr_t>(like.data()) % alignment) / element_bytes_;
  is_element_.resize(origin_ + extent.first + extent.count + guard_bytes / element_bytes_);
  mark_elements(0, static_cast<std::int64_t>(origin_));
  seen_.resize(is_element_.size() * element_bytes_);
  memory_ = on_host ? backend.allocate_on_host(seen_.size()) : backend.allocate(seen_.size());
  tensor_ = Tensor(memory_.get() + origin_ * element_bytes_, like.dtype(), like.shape(), like.strides());
}

void VariantOutput::mark_elements(int axis, std::int64_t slot) {
  if (axis == tensor_.rank()) {
    is_element_[slot] = true;
    return;
  }
  const std::int64_t stride = tensor_.strides()[axis];
  const std::int64_t steps = stride == 0 ? 1 : tensor_.shape()[axis];
  if (axis + 1 == tensor_.rank() && stride == 1) {
    std::fill_n(is_element_.begin() + slot, steps, true);
    return;
  }
  for (std::int64_t step = 0; step < steps; ++step) mark_elements(axis + 1, slot + step * stride);
}

std::string VariantOutput::fault(const std::function<void()>& write) {
  for (const std::byte poison : poisons) {
    backend_.fill(memory_.get(), poison, seen_.size());
    write();
    backend_.download(seen_.data(), memory_.get(), seen_.size());
    const bool sets_reference = !has_reference_ && poison == poisons.front();
    if (std::string found = difference(poison, sets_reference); !found.empty()) return found;
    if (sets_reference) reference_ = seen_;
  }
  has_reference_ = true;
  return "";
}

std::string VariantOutput::difference(std::byte poison, bool sets_reference) const {
  const auto bits_at = [&](const std::vector<std::byte>& bytes, std::size_t slot) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[slot * element_bytes_], element_bytes_);
    return bits;
  };
  const std::uint64_t untouched = bits_at(std::vector(element_bytes_, poison), 0);
  // Runs of elements and runs of gaps are compared whole, and searched only if they differ.
  for (std::size_t begin = 0, end = 0; begin < is_element_.size(); begin = end) {
    const bool elements = is_element_[begin];
    end = std::find(is_element_.begin() + static_cast<std::ptrdiff_t>(begin), is_element_.end(), !elements) -
          is_element_.begin();
    const std::byte* run = &seen_[begin * element_bytes_];
    const std::size_t bytes = (end - begin) * element_bytes_;
    const bool sound = elements ? sets_reference || std::memcmp(run, &reference_[begin * element_bytes_], bytes) == 0
                                : *run == poison && std::memcmp(run, run + 1, bytes - 1) == 0;
    if (sound) continue;
    std::size_t slot = begin;
    while (bits_at(seen_, slot) == (elements ? bits_at(reference_, slot) : untouched)) ++slot;
    const auto offset = static_cast<std::int64_t>(slot - origin_);
    if (!elements) return fmt::format("it wrote outside the output, at offset {}", offset);
    if (bits_at(seen_, slot) == untouched) return fmt::format("it did not write the element at offset {}", offset);
    return fmt::format("the element at offset {} is {:#x}, and {} {:#x}", offset, bits_at(seen_, slot),
                       has_reference_ ? "the reference's is" : "on its first run was", bits_at(reference_, slot));
  }
  return "";
}

}  // namespace samebit
