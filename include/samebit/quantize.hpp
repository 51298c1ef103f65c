#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "samebit/tensor.hpp"
#include "samebit/weight_format.hpp"

namespace samebit {

/// A view of quantised weights [n, k] on the host, as files hold them: row by row, without gaps.
struct WeightBlocks {
  WeightFormat format = WeightFormat::q4_0;
  std::int64_t n = 0;
  std::int64_t k = 0;                 ///< A multiple of 32, and for `q3_k` to `q6_k` of 256.
  std::span<const std::byte> blocks;  ///< A GGUF tensor's bytes, or for `int8` the codes [n, k].
  std::span<const float> scales;      ///< For `int8` only: [n, k / 32].
};

/// The same, with its memory.
struct QuantizedWeight {
  WeightFormat format = WeightFormat::q4_0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::vector<std::byte> blocks;
  std::vector<float> scales;

  operator WeightBlocks() const { return {format, n, k, blocks, scales}; }
};

/// Rounds finite weights [n, k] in host memory to a format with blocks of 32.
QuantizedWeight quantize(const Tensor& weights, WeightFormat format);

/// Writes the weights to `out` [n, k] in host memory: decoded in f32, then rounded once to its type.
void dequantize(const WeightBlocks& weights, const Tensor& out);

}  // namespace samebit
