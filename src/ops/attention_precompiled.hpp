#pragma once

#include <memory>
#include <string>

#include "contract/attention.hpp"
#include "device/backend.hpp"

namespace samebit {

/// All that the CPU's kernels depend on. They assume nothing of a layout.
AttentionProblem as_precompiled(const AttentionProblem& problem);

/// One of the CPU's schedules, which takes the `gpu_attention_arguments` of any problem that is alike `as_precompiled`.
std::shared_ptr<const Executable> precompiled_attention(const Backend& cpu, const AttentionProblem& problem,
                                                        const std::string& schedule);

}  // namespace samebit
