#pragma once

#include <cstdint>

#include "backends/cpu/attention_kernels.hpp"

namespace samebit::cpu {

/// Neighbouring rows that share one head of one sequence's cache. Row r is head r % group of query r / group.
struct QueryTile {
  std::int64_t sequence, kv_head, first_row;
  int rows;
};

/// What any row of a tile sees.
struct TileKeys {
  TileKeys(const AttentionSequence& sequence, std::int64_t first_row, int rows);

  SlotRange slots;
  std::int64_t first_segment = 0;  ///< The slot at which the first of them starts.
  std::int64_t segments = 0;
};

/// Computes the tiles of one call. Its methods need the default floating-point environment, and use `Scratch::task`.
struct TileAttention {
  /// Writes a tile's outputs.
  void compute(const QueryTile& tile) const;

  /// The same in two steps. `segments` has the tile's rows for each of its segments in turn.
  void compute_segment(const QueryTile& tile, std::int64_t index, Partials segments) const;
  void fold(const QueryTile& tile, Partials segments) const;

  const AttentionCall& call;
  const Kernels& kernels;
  bool is_skinny;  ///< The tiles then have no more than `strip_rows` rows.
};

}  // namespace samebit::cpu
