#pragma once

#include <vector>

#include "schedules/conv_design.hpp"

namespace samebit {

/// Those worth timing, the least estimated time first. Some may need a workspace.
std::vector<MatmulConfig> conv_candidates(const ConvProduct& product, const Target& target);

}  // namespace samebit
