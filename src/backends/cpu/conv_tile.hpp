#pragma once

#include "backends/cpu/conv_product.hpp"
#include "backends/cpu/tiling.hpp"

namespace samebit::cpu {

/// Computes and writes a tile on the calling thread. Its batch is a group, and its columns lie along N. Under
/// `depthwise` the two change places.
void compute_conv_tile(const ConvProduct& product, int step, const Kernels& kernels, const Tile& tile);

/// Writes the same tile from the sums of `parts` equal subtrees of pieces. `sums` is laid out as `product.out`, and
/// each part lies `part_floats` after the last.
void fold_conv_tile(const ConvProduct& product, const WindowMatrix& sums, int parts, std::int64_t part_floats,
                    Family family, const Kernels& kernels, const Tile& tile);

}  // namespace samebit::cpu
