#pragma once

#include <vector>

#include "compiler/arguments.hpp"
#include "schedules/attention_design.hpp"

namespace samebit {

/// The scalars of a call of the problem's kernels with this shape.
decltype(Arguments::scalars) attention_scalars(const AttentionProblem& problem, const AttentionShape& shape);

/// For the verifier, which cannot find the edges of loops whose counts are loaded or depend on the tile.
std::vector<decltype(Arguments::scalars)> attention_edge_cases(const AttentionDesign& design);

}  // namespace samebit
