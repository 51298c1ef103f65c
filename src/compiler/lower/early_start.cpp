#include <algorithm>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {

void lower_early_start(LoweringContext& context, std::vector<Block> prefetches) {
  Kernel& kernel = context.kernel;
  kernel.starts_early = true;
  for (std::size_t role = 0; role < kernel.role_bodies.size(); ++role) {
    Block& body = kernel.role_bodies[role];
    if (body.empty()) continue;
    Block start = std::move(prefetches[role]);
    const bool waits = std::ranges::any_of(
        body, [&](const Op& op) { return changing_tensor_of(op, kernel, context.interface).has_value(); });
    if (waits) start.push_back({AwaitEarlierLaunches{}});
    body.insert(body.begin(), start.begin(), start.end());
    // Not sooner: the next launch's prefetches should fill the gap between the two, and not compete with these loads.
    const auto is_its_producer = [&](const Ring& ring) { return ring.producer == kernel.roles[role].name; };
    if (!waits || std::ranges::none_of(context.source.rings, is_its_producer)) continue;
    // A loader's other warps are idle, and would give the hint at once.
    const bool has_idle_warps = kernel.roles.size() > 1 && kernel.roles[role].warps > 1;
    const Op admit{AdmitNextLaunch{}};
    body.push_back(has_idle_warps ? Op{If{equal(builtin(Fn::warp), 0), {admit}, {}}} : admit);
  }
  Block descriptors;
  for (int map = 0; map < std::ssize(kernel.tensor_maps); ++map) descriptors.push_back({TensorPrefetch{map}});
  if (descriptors.empty()) return;
  Block in_one_lane{{If{builtin(Fn::elected), std::move(descriptors), {}}}};
  kernel.prologue.insert(kernel.prologue.begin(), {If{equal(builtin(Fn::warp), 0), std::move(in_one_lane), {}}});
}

}  // namespace samebit::ir
