#pragma once

#include "contract/conv.hpp"
#include "ops/emitted.hpp"

namespace samebit {

/// As `matmul_emission`, for dense tensors. The kernels take no other shape of image, so only a small one has a check.
Emission conv_emission(const ConvCall& call, const Target& target);

}  // namespace samebit
