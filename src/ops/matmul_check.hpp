#pragma once

#include "contract/matmul.hpp"
#include "ops/check.hpp"
#include "ops/context.hpp"
#include "tune/progress.hpp"

namespace samebit {

using MatmulCheck = Check;

/// Runs every schedule on the same random inputs in private memory, then some of the rows at other batch sizes and
/// positions, among rows of NaN. `problem_of(context, spec)` makes a problem.
MatmulCheck check_matmul(Context& context, const MatmulProblem& problem, const Progress& progress = {});

}  // namespace samebit
