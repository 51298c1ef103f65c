#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/arguments.hpp"
#include "compiler/compiler.hpp"
#include "contract/conv.hpp"
#include "schedules/matmul.hpp"

// A convolution's schedules are the tiled matmul's, and have their names and families.
namespace samebit {

/// The product that the GPU's schedules compute, with its matrices as their loaders show them.
MatmulProblem product_of(const ConvProblem& problem);

/// The schedules worth timing for a problem, most promising first. The first needs no workspace. Throws if the target
/// can run none.
std::vector<std::string> gpu_conv_schedules(const ConvProblem& problem, const Target& target);

/// What an untuned call runs. With `has_workspace`, it may be one that needs a workspace.
std::string default_gpu_conv_schedule(const ConvProblem& problem, const Target& target, bool has_workspace = false);

/// Why the schedule cannot run the problem; empty if it can. A name that spells no schedule is refused too. Legal names
/// need not be among the problem's candidates.
std::string gpu_conv_refusal(const ConvProblem& problem, const Target& target, std::string_view schedule);

MatmulGrid gpu_conv_grid(const ConvProblem& problem, const Target& target, std::string_view schedule);

/// All that a schedule's kernels depend on: they serve any number of images for which it is not refused.
ConvProblem as_generated(const ConvProblem& problem);

/// Builds, lowers and verifies, or throws the refusal. It may be given the problem `as_generated`.
Verified compile_gpu_conv(const ConvProblem& problem, const Target& target, std::string_view schedule);

/// The workspace must be aligned to 16 bytes.
std::size_t gpu_conv_workspace_bytes(const ConvProblem& problem, std::string_view schedule);

/// The same for every schedule: the scalar `images`, then x, weight, y, bias and the workspace, which is null for a
/// schedule that needs none.
Arguments gpu_conv_arguments(const ConvCall& call, void* workspace);

}  // namespace samebit
