#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/row_ops.hpp"

namespace samebit {

/// The schedules worth timing for a problem, most promising first. The first is the default. Never empty.
std::vector<std::string> cpu_row_schedules(const RowProblem& problem);

/// The first of `cpu_row_schedules`, found faster.
std::string default_cpu_row_schedule(const RowProblem& problem);

/// Why the schedule cannot run the problem; empty if it can. A name that spells no schedule is refused too.
std::string cpu_row_refusal(const RowProblem& problem, std::string_view schedule);

/// The pieces of work that the threads share out. The schedule must not be refused.
std::int64_t cpu_row_tasks(const RowProblem& problem, std::string_view schedule);

/// Runs a checked call, or throws the refusal. Safe from many threads.
void cpu_row_op(const RowCall& call, std::string_view schedule);

}  // namespace samebit
