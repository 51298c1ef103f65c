#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/conv.hpp"

namespace samebit {

/// Most promising first; the first is the default.
std::vector<std::string> cpu_conv_schedules(const ConvProblem& problem);
/// Why the schedule cannot run the problem; empty if it can.
std::string cpu_conv_refusal(const ConvProblem& problem, std::string_view schedule);
/// Computes any contract, with any strides.
void cpu_conv(const ConvCall& call, std::string_view schedule);

}  // namespace samebit
