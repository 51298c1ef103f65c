#pragma once

#include <vector>

#include "compiler/arguments.hpp"
#include "compiler/ir/finding.hpp"
#include "compiler/ir/program.hpp"
#include "compiler/ir/schedule.hpp"

// The parts of the verifier, one file each.
namespace samebit::ir {

/// Operands and sums are rounded where the claimed contract rounds them, and nowhere else. Only this check reads the
/// schedule, in which values move as whole tiles.
void check_precision(const Schedule& schedule, Findings& findings);

/// Every id is declared, and every variable is in scope. The other checks index by these ids.
void check_names(const Interface& interface, const Kernel& kernel, Findings& findings);

/// Roles, budgets and features.
void check_resources(const Kernel& kernel, const Target& target, Findings& findings);

/// Regions, tensor maps and operands fit their instructions, and instructions fit the contract.
void check_operands(const Interface& interface, const Kernel& kernel, const Target& target, Findings& findings);

/// A kernel that starts early touches only constant tensors until it has waited for the launches before it.
void check_early_start(const Interface& interface, const Kernel& kernel, Findings& findings);

/// Nothing depends on which lane holds which element of an opaque matrix.
void check_opacity(const Kernel& kernel, Findings& findings);

/// Every stage, offset, register index and coordinate is in range, for all run-time values, by interval arithmetic.
void check_bounds(const Interface& interface, const Kernel& kernel, Findings& findings);

using Scalars = decltype(Arguments::scalars);

/// Above every run-time value that the verifier tries: a coordinate has to fit a 16-bit element as its tag.
inline constexpr int max_checked_extent = 1 << 15;

/// Small run-time values that reach each edge of the program's control flow. An edge out of reach is a finding.
std::vector<Scalars> edge_cases(const Program& program, Findings& findings);

/// Interprets the program without data: races, deadlock, counts, the order over K, and outputs written once.
/// With `whole_tiles`, only the end of K can make an operand zero, so the other one must be zero too.
void check_run(const Program& program, const Scalars& scalars, Findings& findings, bool whole_tiles = false);

}  // namespace samebit::ir
