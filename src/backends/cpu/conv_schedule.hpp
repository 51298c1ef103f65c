#pragma once

#include "backends/cpu/schedule.hpp"
#include "contract/conv.hpp"

namespace samebit::cpu {

/// Whether the family computes the transpose of `product_of`.
bool runs_transposed(const ConvProblem& problem, Family family);

}  // namespace samebit::cpu
