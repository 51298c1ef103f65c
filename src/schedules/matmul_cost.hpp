#pragma once

#include "schedules/matmul_design.hpp"

namespace samebit {

/// The kernels that a set of constants was fitted to.
enum class Fit : std::uint8_t { whole_space, dense_by_tma };

/// A rough time. It orders candidates, and so picks the schedule of an untuned call.
double estimated_seconds(const MatmulDesign& design, const MatmulProblem& problem, const Target& target,
                         Fit fit = Fit::whole_space);

}  // namespace samebit
