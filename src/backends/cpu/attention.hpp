#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/attention.hpp"

namespace samebit {

/// Most promising first; the first is the default.
std::vector<std::string> cpu_attention_schedules(const AttentionProblem& problem);
/// Why the schedule cannot run the problem; empty if it can.
std::string cpu_attention_refusal(const AttentionProblem& problem, std::string_view schedule);
/// Computes any contract, with any strides.
void cpu_attention(const AttentionCall& call, std::string_view schedule);

}  // namespace samebit
