#include "compiler/lower/lower.hpp"

#include <algorithm>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

void place_shared_memory(Kernel& kernel) {
  int end = 0;
  for (const Region& region : kernel.regions) {
    // A swizzle permutes by address bits, and its pattern repeats every 1024 bytes.
    kernel.region_offsets.push_back(round_up(end, region.swizzle_bytes != 0 ? 1024 : 128));
    end = kernel.region_offsets.back() + region.stages * region.stage_bytes();
  }
  for (const Mbarrier& barrier : kernel.barriers) {
    kernel.barrier_offsets.push_back(round_up(end, 8));
    end = kernel.barrier_offsets.back() + barrier.stages * 8;
  }
  kernel.shared_bytes = end;
}

Kernel lower_kernel(const Interface& interface, const KernelSchedule& source, const Target& target, Findings& findings,
                    const Placement* placement = nullptr) {
  LoweringContext context(interface, source, target, findings);
  context.placement = placement;
  const WorkMap& work = source.work;
  const bool has_empty_tile =
      std::any_of(work.axes.begin(), work.axes.end(), [](const auto& axis) { return axis.tile < 1; });
  if (source.roles.empty() || work.axes.size() < 2 || has_empty_tile || work.band < 1 || work.cluster < 1) {
    findings.add(Fault::malformed, source.name, "a kernel needs a role, and a work map of two axes or more");
    context.kernel.role_bodies.resize(source.roles.size());
  } else if (source.roles.size() == 1) {
    lower_lockstep(context);
  } else {
    lower_specialised(context);
  }
  place_shared_memory(context.kernel);
  return std::move(context.kernel);
}

}  // namespace

Program lower(const Schedule& schedule, const Target& target, Findings& findings) {
  Program program{schedule.interface, {}};
  for (const KernelSchedule& kernel : schedule.kernels) {
    program.kernels.push_back(lower_kernel(schedule.interface, kernel, target, findings));
  }
  return program;
}

Program lower_placed(const Schedule& schedule, const Placement& placement, const Target& target, Findings& findings) {
  Program program{placed_interface(placement, schedule.interface), {}};
  for (KernelSchedule kernel : schedule.kernels) {
    Interface views = schedule.interface;
    try {
      place_kernel(placement, views, kernel);
      program.kernels.push_back(lower_kernel(views, kernel, target, findings, &placement));
    } catch (const Refusal& refusal) {
      findings.add(refusal.finding.fault, refusal.finding.subject, "{}", refusal.finding.detail);
    }
  }
  return program;
}

}  // namespace samebit::ir
