#pragma once

#include "compiler/ir/schedule.hpp"
#include "schedules/matmul_design.hpp"

namespace samebit {

/// The schedule of a design that was not refused.
ir::Schedule build_matmul(const MatmulProblem& problem, const MatmulDesign& design);

}  // namespace samebit
