#pragma once

#include <string>

#include "contract/conv.hpp"

namespace samebit {

/// The problems that share a winner. Only the number of images goes by buckets.
std::string conv_tuning_class(const ConvProblem& problem);

}  // namespace samebit
