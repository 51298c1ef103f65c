#pragma once

#include "compiler/ir/placement.hpp"
#include "schedules/conv_product.hpp"
#include "schedules/matmul_config.hpp"

namespace samebit {

/// Shows the convolution's tensors as the matrices of `product_of`. Every extent but the batch becomes a constant. It
/// refers to the product, which must outlive it.
ir::Placement conv_placement(const ConvProduct& product, const MatmulConfig& config);

}  // namespace samebit
