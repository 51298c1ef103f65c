#pragma once

#include <string>

#include "schedules/conv_product.hpp"
#include "schedules/matmul_design.hpp"

namespace samebit {

/// The matmul's design, with the registers that a window's addresses take.
MatmulDesign conv_design(const ConvProduct& product, const MatmulConfig& config, const Target& target);

/// Why the design cannot run the convolution; empty if it can.
std::string refusal_of(const MatmulDesign& design, const ConvProduct& product);

}  // namespace samebit
