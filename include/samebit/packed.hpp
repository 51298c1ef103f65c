#pragma once

#include <cstddef>
#include <cstdint>

#include "samebit/device.hpp"
#include "samebit/memory.hpp"
#include "samebit/quantize.hpp"

namespace samebit {

/// Quantised weights W [n, k] in a device's memory, laid out for its kernels. As the b of a matmul they give a @ W^T.
/// They are never expanded, and must outlive the calls that read them.
class PackedWeight {
 public:
  /// Rearranges the weights without loss, a few megabytes at a time, and uploads them. It keeps no reference to them.
  PackedWeight(const Device& device, const WeightBlocks& weights);

  [[nodiscard]] WeightFormat format() const { return format_; }
  [[nodiscard]] std::int64_t n() const { return n_; }
  [[nodiscard]] std::int64_t k() const { return k_; }
  /// Of device memory; 0 after a move.
  [[nodiscard]] std::size_t bytes() const { return memory_.size(); }

 private:
  friend struct RightOperand;
  Device device_;
  WeightFormat format_;
  std::int64_t n_, k_;
  Memory memory_;
};

}  // namespace samebit
