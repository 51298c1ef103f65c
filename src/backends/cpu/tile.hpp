#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/schedule.hpp"
#include "backends/cpu/tiling.hpp"

namespace samebit::cpu {

Block block_of(const MatrixView& view, const Tile& part);

/// Computes and writes a tile, over the whole of K, on the calling thread and in its floating-point environment.
void compute_tile(const MatmulCall& call, const Schedule& schedule, const Kernels& kernels, const Tile& tile);

/// The same under the integer-dot contract. `a` holds the rows of the call's whole batch.
void compute_integer_tile(const MatmulCall& call, WeightFormat format, const Schedule& schedule, const Kernels& kernels,
                          const Tile& tile, QuantisedRows a);

}  // namespace samebit::cpu
