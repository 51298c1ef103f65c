#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "contract/matmul.hpp"
#include "ops/class_text.hpp"

namespace samebit {

/// The problems that share a winner. Only M goes by buckets: 1, 2-8, 9-16, then up to each power of two.
std::string matmul_tuning_class(const MatmulProblem& problem);

/// For any layout: the largest M of each class that `problem_at` gives for M from 1 to `most`, ascending. Where M is a
/// contiguous axis it decides the alignment too, so a bucket holds several classes.
std::vector<std::int64_t> batch_ladder(std::int64_t most,
                                       const std::function<MatmulProblem(std::int64_t m)>& problem_at);

}  // namespace samebit
