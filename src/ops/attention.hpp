#pragma once

#include "ops/attention_plan.hpp"

namespace samebit {

/// The public call, on a context that need not belong to a `Device`.
void attention(Context& context, const AttentionArguments& arguments);

/// What a call on this device must have earned and be allowed. Throws otherwise.
Arithmetic attention_arithmetic(Context& context, const ArithmeticRequest& request);

}  // namespace samebit
