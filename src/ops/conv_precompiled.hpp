#pragma once

#include <memory>
#include <string>

#include "contract/conv.hpp"
#include "device/backend.hpp"

namespace samebit {

/// All that the CPU's kernels depend on. They assume nothing of a shape or a layout.
ConvProblem as_precompiled(const ConvProblem& problem);

/// Unlike a generated kernel's, they spell the whole shape.
Arguments cpu_conv_arguments(const ConvCall& call, void* workspace);

/// One of the CPU's schedules, which takes the `cpu_conv_arguments` of any problem that is alike `as_precompiled`.
std::shared_ptr<const Executable> precompiled_conv(const Backend& cpu, const ConvProblem& problem,
                                                   const std::string& schedule);

}  // namespace samebit
