#pragma once

#include <optional>
#include <span>

#include "compiler/compiler.hpp"
#include "compiler/ir/finding.hpp"
#include "compiler/ir/program.hpp"
#include "compiler/ir/schedule.hpp"

namespace samebit {

struct Verification {
  ir::Findings findings;
  std::optional<Verified> verified;  ///< Present if there is no finding.
};

/// Lowers, then verifies. `whole_tiles` are further run-time values to try, at which no tile reaches past the output.
/// A schedule with a placement is verified on its views, then placed and inspected again.
Verification verify(const ir::Schedule& schedule, const Target& target,
                    std::span<const decltype(Arguments::scalars)> whole_tiles = {});

Verification verify(ir::Program program, const Target& target,
                    std::span<const decltype(Arguments::scalars)> whole_tiles = {});

}  // namespace samebit
