#include "compiler/verify/verify.hpp"

#include <algorithm>

#include "compiler/lower/lower.hpp"
#include "compiler/verify/checks.hpp"

namespace samebit {

using ir::Fault;

namespace {

/// Whether the program still has a meaning, so that running it can find more.
bool can_run(const ir::Findings& findings) {
  return std::all_of(findings.all().begin(), findings.all().end(), [](const ir::Finding& finding) {
    const Fault fault = finding.fault;
    return fault == Fault::idle_role || fault == Fault::shared_budget || fault == Fault::register_budget ||
           fault == Fault::missing_feature || fault == Fault::k_order || fault == Fault::precision;
  });
}

}  // namespace

struct Verifier {
  /// The checks that hold for every launch.
  static void inspect(const ir::Program& program, const Target& target, ir::Findings& findings) {
    for (const ir::Kernel& kernel : program.kernels) {
      ir::check_resources(kernel, target, findings);
      ir::Findings unnamed;
      ir::check_names(program.interface, kernel, unnamed);
      for (const ir::Finding& finding : unnamed.all())
        findings.add(finding.fault, finding.subject, "{}", finding.detail);
      if (!unnamed.empty()) continue;
      ir::check_operands(program.interface, kernel, target, findings);
      ir::check_early_start(program.interface, kernel, findings);
      ir::check_opacity(kernel, findings);
      ir::check_bounds(program.interface, kernel, findings);
    }
  }

  static Verification conclude(ir::Program program, const Target& target, ir::Findings findings) {
    if (!findings.empty()) return {std::move(findings), std::nullopt};
    return {{}, Verified(std::make_shared<const ir::Program>(std::move(program)), target)};
  }

  static Verification run(ir::Program program, const Target& target, ir::Findings findings,
                          std::span<const ir::Scalars> whole_tiles) {
    inspect(program, target, findings);
    if (can_run(findings)) {
      const std::vector<ir::Scalars> cases = ir::edge_cases(program, findings);
      if (cases.empty()) findings.add(Fault::malformed, "requirements", "no small run-time values meet them");
      for (const ir::Scalars& scalars : cases) ir::check_run(program, scalars, findings);
      for (const ir::Scalars& scalars : whole_tiles) ir::check_run(program, scalars, findings, true);
    }
    return conclude(std::move(program), target, std::move(findings));
  }

  /// Placing changes global addresses and the scalars' values, and leaves what interpretation has checked as it is.
  static Verification place(const ir::Schedule& schedule, const ir::Placement& placement, const Target& target) {
    ir::Findings findings;
    ir::Program program = ir::lower_placed(schedule, placement, target, findings);
    inspect(program, target, findings);
    return conclude(std::move(program), target, std::move(findings));
  }
};

Verification verify(const ir::Schedule& schedule, const Target& target, std::span<const ir::Scalars> whole_tiles) {
  ir::Findings findings;
  ir::Program program = ir::lower(schedule, target, findings);
  ir::check_precision(schedule, findings);
  Verification verification = Verifier::run(std::move(program), target, std::move(findings), whole_tiles);
  if (!verification.verified || !schedule.placement) return verification;
  return Verifier::place(schedule, *schedule.placement, target);
}

Verification verify(ir::Program program, const Target& target, std::span<const ir::Scalars> whole_tiles) {
  return Verifier::run(std::move(program), target, {}, whole_tiles);
}

}  // namespace samebit
