#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/program.hpp"

// What can be read from a lowered kernel's body.
namespace samebit::ir {

/// The barriers that a warp passes in one step along K: one trip of the innermost loop that multiplies, and whose
/// count is known only at run time.
struct StepBarriers {
  std::int64_t block = 0, warp = 0;
  std::int64_t mbarrier_waits = 0;
};

/// Nothing if the kernel has no such loop.
std::optional<StepBarriers> barriers_per_k_step(const Kernel& kernel);

/// About how many instructions a thread has, with every loop of a constant count written out. It stops growing at 2^40.
std::int64_t unrolled_size(const Kernel& kernel);

/// How often a thread tests a loop's condition, at these values of the scalars. Both sides of a branch count, and a
/// loop's count must follow from the scalars alone, or be the minimum of any value and such a count, in that order.
std::int64_t loop_tests(const Kernel& kernel, const std::int32_t* scalars, bool with_unrolled);

}  // namespace samebit::ir
