#pragma once

#include "contract/attention.hpp"
#include "ops/emitted.hpp"

namespace samebit {

/// As `matmul_emission`.
Emission attention_emission(const AttentionCall& call, const Target& target);

}  // namespace samebit
