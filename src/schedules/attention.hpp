#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/arguments.hpp"
#include "compiler/compiler.hpp"
#include "contract/attention.hpp"

namespace samebit {

/// The schedules worth timing for a problem, most promising first. The first needs no workspace. Throws if the target
/// can run none.
std::vector<std::string> gpu_attention_schedules(const AttentionProblem& problem, const Target& target);

/// What an untuned call runs. With `has_workspace`, it may be one that needs a workspace.
std::string default_gpu_attention_schedule(const AttentionProblem& problem, const Target& target,
                                           bool has_workspace = false);

/// Why the schedule cannot run the problem; empty if it can. A name that spells no schedule is refused too. Legal names
/// need not be among the problem's candidates.
std::string gpu_attention_refusal(const AttentionProblem& problem, const Target& target, std::string_view schedule);

/// What a roofline needs to know of a schedule.
struct AttentionFacts {
  std::string_view family;  ///< `wgmma`, `mma`, `coop` or `fma`.
  double blocks;            ///< Of its first kernel, with full caches.
  int kernels;
};
AttentionFacts gpu_attention_facts(const AttentionProblem& problem, std::string_view schedule);

/// All that the schedule's kernels depend on. They serve every problem with the same result that is not refused.
AttentionProblem as_generated(const AttentionProblem& problem);

/// Builds, lowers and verifies, or throws the refusal. It may be given the problem `as_generated`.
Verified compile_gpu_attention(const AttentionProblem& problem, const Target& target, std::string_view schedule);

/// The workspace must be aligned to 16 bytes.
std::size_t gpu_attention_workspace_bytes(const AttentionProblem& problem, std::string_view schedule);

/// The same for every schedule; `workspace` is null for one that needs none. `AttentionInterface` has the order.
Arguments gpu_attention_arguments(const AttentionCall& call, void* workspace);

}  // namespace samebit
