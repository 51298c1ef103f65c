#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/arguments.hpp"
#include "compiler/compiler.hpp"
#include "contract/row_ops.hpp"

namespace samebit {

/// The schedules worth timing for a problem, most promising first. The first needs no workspace. Throws if the target
/// can run none.
std::vector<std::string> gpu_row_schedules(const RowProblem& problem, const Target& target);

/// What an untuned call runs. With `has_workspace`, it may be one that needs a workspace.
std::string default_gpu_row_schedule(const RowProblem& problem, const Target& target, bool has_workspace = false);

/// Why the schedule cannot run the problem; empty if it can. A name that spells no schedule is refused too. Legal names
/// need not be among the problem's candidates.
std::string gpu_row_refusal(const RowProblem& problem, const Target& target, std::string_view schedule);

/// `held`, `loop`, `split` or `map`.
std::string_view gpu_row_family(std::string_view schedule);

/// Builds, lowers and verifies, or throws the refusal. Extents are run-time values: the result serves every problem
/// that differs in its extents alone and is not refused.
Verified compile_gpu_row_op(const RowProblem& problem, const Target& target, std::string_view schedule);

/// The workspace must be aligned to 16 bytes.
std::size_t gpu_row_workspace_bytes(const RowProblem& problem, std::string_view schedule);

/// The same for every schedule; `workspace` is null for one that needs none. The call must not be empty.
///
/// The scalars are the extents in the order of RowAxis, then the op's settings in the order of its table. The tensors
/// are those of its table, in order, then the workspace. An i64 tensor is given as i32, with a last axis of 2.
Arguments gpu_row_arguments(const RowCall& call, void* workspace);

}  // namespace samebit
