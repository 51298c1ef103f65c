#pragma once

#include "ops/emitted.hpp"
#include "ops/row_plan.hpp"

namespace samebit {

/// As `matmul_emission`.
Emission row_emission(const RowPlan& plan, const Target& target);

}  // namespace samebit
