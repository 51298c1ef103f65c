#pragma once

#include "compiler/ir/finding.hpp"
#include "compiler/ir/program.hpp"
#include "compiler/ir/schedule.hpp"

namespace samebit::ir {

/// Turns tiles into addresses and pipelines into barriers. A statement that cannot be lowered becomes a finding and is
/// left out, so that one pass reports them all.
Program lower(const Schedule& schedule, const Target& target, Findings& findings);

/// The same for a schedule with a placement, which `lower` ignores. The result addresses the placement's tensors.
Program lower_placed(const Schedule& schedule, const Placement& placement, const Target& target, Findings& findings);

}  // namespace samebit::ir
