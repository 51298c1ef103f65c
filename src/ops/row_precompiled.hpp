#pragma once

#include <memory>
#include <string>

#include "contract/row_ops.hpp"
#include "device/backend.hpp"

namespace samebit {

/// One of the CPU's schedules for a problem's op and types. It takes `gpu_row_arguments` of any layout.
std::shared_ptr<const Executable> precompiled_row_op(const Backend& cpu, const RowProblem& problem,
                                                     const std::string& schedule);

}  // namespace samebit
