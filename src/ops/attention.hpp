#pragma once

#include "ops/attention_plan.hpp"

namespace samebit {

/// The public call, on a context that need not belong to a `Device`.
void attention(Context& context, const AttentionArguments& arguments);

}  // namespace samebit
