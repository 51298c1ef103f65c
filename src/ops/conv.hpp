#pragma once

#include "ops/conv_plan.hpp"

namespace samebit {

/// Any of the three public calls, on a context that need not belong to a `Device`.
void convolve(Context& context, const ConvArguments& arguments);

}  // namespace samebit
