#include <algorithm>

#include "compiler/verify/checks.hpp"

namespace samebit::ir {

void check_early_start(const Interface& interface, const Kernel& kernel, Findings& findings) {
  if (!kernel.starts_early) return;
  // Only a wait that stands in no loop or branch counts, so this holds for every launch.
  const auto waits_in = [&](const Block& block) {
    for (const Op& op : block) {
      if (std::holds_alternative<AwaitEarlierLaunches>(op.kind)) return true;
      if (const std::optional<int> tensor = changing_tensor_of(op, kernel, interface)) {
        findings.add(Fault::missing_fence, interface.tensors[*tensor].name,
                     "it is used while an earlier launch may still be running");
      }
    }
    return false;
  };
  if (waits_in(kernel.prologue)) return;
  const auto waiting = std::ranges::count_if(kernel.role_bodies, waits_in);
  if (waiting < std::ssize(kernel.role_bodies)) waits_in(kernel.epilogue);
  // A later launch waits for this one alone, and relies on it to have waited in its turn.
  if (waiting == 0) findings.add(Fault::missing_fence, kernel.name, "it could end before an earlier launch does");
}

}  // namespace samebit::ir
