#pragma once

#include <vector>

#include "schedules/attention_design.hpp"

namespace samebit {

/// The first kernel's blocks, with full caches.
double attention_blocks(const AttentionProblem& problem, const AttentionConfig& config);

/// Those worth timing, most promising first. None is refused by its design.
std::vector<AttentionConfig> attention_configs(const AttentionProblem& problem, const Target& target);

}  // namespace samebit
