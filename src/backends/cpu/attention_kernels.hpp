#pragma once

#include <array>

#include "backends/cpu/kernels.hpp"
#include "contract/attention.hpp"

namespace samebit::cpu {

inline constexpr int max_head_size = attention_head_sizes.back();

/// One head of the keys or the values of a block. Each has an address of its own, so pages and padding cost nothing.
struct CachedBlock {
  std::array<const void*, attention_block> heads;  ///< With adjacent channels.
  DType dtype;
  int head_size;
};

/// What some keys add up to. Each row has its channels, in whole panels, and then its peak and its sum of weights.
struct Partials {
  float* data;
  int head_size;

  [[nodiscard]] int width() const { return round_up(head_size, col_step); }
  [[nodiscard]] int pitch() const { return width() + depth_step; }
  [[nodiscard]] Partials from(std::int64_t row) const { return {channels(row), head_size}; }
  [[nodiscard]] Rows rows() const { return {data, pitch()}; }
  [[nodiscard]] float* channels(std::int64_t row) const { return data + row * pitch(); }
  [[nodiscard]] float& peak(int row) const { return channels(row)[width()]; }
  [[nodiscard]] float& sum(int row) const { return channels(row)[width() + 1]; }
};

/// The peaks and strands of a strip of rows inside a segment. Here a lane is a row.
struct alignas(64) OpenSegment {
  std::array<float, strip_rows> peaks;
  std::array<std::array<float, strip_rows>, attention_strands> strands;
};

/// A kernel that reads a block prefetches the `next` meanwhile.
struct AttentionKernels {
  /// As `pack_panels`, of [head_size, attention_block] for keys, and of its transpose for values.
  int (*pack_keys)(const CachedBlock& keys, const CachedBlock& next, float* to);
  int (*pack_values)(const CachedBlock& values, const CachedBlock& next, float* to);
  /// As `multiply_skinny`, by the same matrices. Rows of queries, scores and weights are `packed_pitch` apart.
  void (*multiply_keys)(float* queries, int rows, const CachedBlock& keys, const CachedBlock& next, float* scores);
  void (*multiply_values)(const float* weights, int rows, const CachedBlock& values, const CachedBlock& next,
                          Rows sums);

  // The rest run under `Flushing(unit_flushes)`.

  /// Turns a strip's scores for one block into weights of `format`, and decays what the earlier blocks have left.
  void (*weigh)(Rows scores, int rows, float scale, Format format, OpenSegment& open, Partials segment);
  /// Writes the strip's peaks and sums.
  void (*close)(const OpenSegment& open, int rows, Partials segment);
  void (*join)(Partials segment, int rows, float scale, Partials total);
  /// Writes the first row of `total`. `lse` may be null.
  void (*write)(Partials total, float scale, const Block& out, float* lse);
};

}  // namespace samebit::cpu
