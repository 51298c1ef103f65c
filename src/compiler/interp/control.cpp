#include <algorithm>

#include "compiler/interp/interpreter.hpp"
#include "compiler/interp/machine.hpp"

namespace samebit::interp {

using ir::Fault;

void run_kernel(const ir::Interface& interface, const ir::Kernel& kernel, const std::int32_t* scalars, int blocks,
                Domain& domain, ir::Findings& findings) {
  Machine machine(interface, kernel, scalars, blocks, domain, findings);
  for (int first = 0; first < blocks && machine.run_cluster(first);) first += kernel.work.cluster;
}

Machine::Machine(const ir::Interface& interface, const ir::Kernel& kernel, const std::int32_t* scalars, int blocks,
                 Domain& domain, ir::Findings& findings)
    : interface_(interface),
      kernel_(kernel),
      scalars_(scalars),
      blocks_(blocks),
      domain_(domain),
      has_data_(domain.has_data()),
      findings_(findings),
      ordering_(kernel, findings),
      first_register_{0},
      shared_(static_cast<std::size_t>(kernel.work.cluster) * kernel.shared_bytes) {
  for (const ir::GlobalTensor& tensor : interface.tensors) {
    Coordinates& extents = extents_.emplace_back();
    for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis)
      extents[axis] = ir::evaluate(tensor.extents[axis], scalars);
  }
  for (const ir::RegisterArray& array : kernel.registers)
    first_register_.push_back(first_register_.back() + array.words);
  for (int id = 0; id < kernel.work.cluster * kernel.warps(); ++id) {
    Warp& warp = warps_.emplace_back(Warp{.id = id, .block = id / kernel.warps()});
    warp.variables.resize(kernel.variables.size());
    warp.registers.resize(first_register_.back());
    for (int role = 0; role < static_cast<int>(kernel.roles.size()); ++role) {
      const int index = id % kernel.warps() - kernel.roles[role].first_warp;
      if (index >= 0 && index < kernel.roles[role].warps) warp.role = role;
    }
  }
}

void Machine::start(Warp& warp) {
  // All ones is a NaN to the simulator, and "never written" to the verifier.
  for (Words& words : warp.registers) words.fill(0xFFFFFFFFU);
  warp.hazards.assign(kernel_.registers.size(), {});
  warp.section = 0;
  enter_next_section(warp);
}

bool Machine::enter_next_section(Warp& warp) {
  if (warp.section == 0 || warp.section == 2) {
    warp.index = warp.id % kernel_.warps();
    warp.frames.push_back({warp.section == 0 ? &kernel_.prologue : &kernel_.epilogue, all_lanes});
  } else if (warp.section == 1 && warp.role >= 0) {
    warp.index -= kernel_.roles[warp.role].first_warp;
    warp.frames.push_back({&kernel_.role_bodies[warp.role], all_lanes});
  } else if (warp.section == 3) {
    return false;
  }
  ++warp.section;
  return true;
}

bool Machine::run_cluster(int first_block) {
  first_block_ = first_block;
  ordering_.reset();
  for (Warp& warp : warps_) start(warp);
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (Warp& warp : warps_) has_moved |= run_until_blocked(warp);
    has_moved |= release_barriers(ir::Scope::warp, 1);
    has_moved |= release_barriers(ir::Scope::role, kernel_.warps());
    has_moved |= release_barriers(ir::Scope::block, kernel_.warps());
    has_moved |= release_barriers(ir::Scope::cluster, static_cast<int>(warps_.size()));
  }
  if (std::any_of(warps_.begin(), warps_.end(), [](const Warp& warp) { return !warp.frames.empty(); })) {
    report_deadlock();
    return false;
  }
  ordering_.check_exit();
  return true;
}

bool Machine::run_until_blocked(Warp& warp) {
  if (warp.waiting != nullptr) execute(warp, *warp.waiting);
  bool has_moved = false;
  while (!warp.barrier && warp.waiting == nullptr) {
    if (warp.frames.empty()) {
      if (!enter_next_section(warp)) break;
      continue;
    }
    has_moved = true;
    Warp::Frame& frame = warp.frames.back();
    if (frame.next < frame.block->size()) {
      warp.mask = frame.mask;
      std::visit([&](const auto& op) { execute(warp, op); }, (*frame.block)[frame.next++].kind);
    } else if (frame.loop != nullptr &&
               static_cast<std::int32_t>(warp.variables[frame.loop->variable].words[0] += frame.step) < frame.end) {
      frame.next = 0;
    } else {
      warp.frames.pop_back();
    }
  }
  return has_moved;
}

bool Machine::release_barrier(ir::Scope scope, int first_warp, int warps) {
  const auto first = warps_.begin() + first_warp;
  if (!std::all_of(first, first + warps, [&](const Warp& warp) { return warp.barrier == scope; })) return false;
  ordering_.synchronize(first_warp, warps);
  std::for_each(first, first + warps, [](Warp& warp) { warp.barrier.reset(); });
  return true;
}

bool Machine::release_barriers(ir::Scope scope, int warps_each) {
  bool has_released = false;
  for (int first = 0; first < std::ssize(warps_); first += warps_each) {
    if (scope != ir::Scope::role) {
      has_released |= release_barrier(scope, first, warps_each);
      continue;
    }
    for (const ir::Role& role : kernel_.roles)
      has_released |= release_barrier(scope, first + role.first_warp, role.warps);
  }
  return has_released;
}

void Machine::report_deadlock() {
  ordering_.check_phases();
  for (const Warp& warp : warps_) {
    const std::string& role = warp.role < 0 ? kernel_.name : kernel_.roles[warp.role].name;
    if (warp.waiting != nullptr) {
      findings_.add(Fault::deadlock, kernel_.barriers[warp.waiting->barrier.barrier].name,
                    "role {} waits on it for ever", role);
    } else if (warp.barrier) {
      findings_.add(Fault::deadlock, role, "warp {} waits at a barrier that others never reach", warp.id);
    }
  }
}

void Machine::require_whole_warp(const Warp& warp, std::string_view what) {
  if (warp.mask != all_lanes) findings_.add(Fault::deadlock, kernel_.name, "only some lanes of a warp reach {}", what);
}

Ordering::Slot Machine::slot_of(Warp& warp, const ir::MbarrierRef& ref) {
  return {warp.block, ref.barrier, uniform(warp, ref.stage)};
}

void Machine::execute(Warp& warp, const ir::Let& op) { evaluate(warp, *op.value, warp.variables[op.variable]); }

void Machine::execute(Warp& warp, const ir::Advance& op) {
  require_whole_warp(warp, "a ring's counter");
  Lanes& counter = warp.variables[op.variable];
  counter.set((counter.words[0] + 1) % op.modulus);
}

void Machine::execute(Warp& warp, const ir::For& op) {
  const std::int32_t begin = uniform(warp, op.begin);
  const std::int32_t end = uniform(warp, op.end);
  const std::int32_t step = uniform(warp, op.step);
  if (step <= 0) return findings_.add(Fault::deadlock, kernel_.variables[op.variable], "its loop never ends");
  warp.variables[op.variable].set(begin);
  if (begin < end) warp.frames.push_back({&op.body, warp.mask, 0, &op, end, step});
}

void Machine::execute(Warp& warp, const ir::If& op) {
  Lanes condition;
  evaluate(warp, *op.condition, condition);
  Mask taken = condition.words[0] != 0 ? all_lanes : 0;
  if (!condition.is_uniform) {
    taken = 0;
    for (int lane = 0; lane < warp_size; ++lane) taken |= static_cast<Mask>(condition.words[lane] != 0) << lane;
  }
  if ((warp.mask & ~taken) != 0 && !op.otherwise.empty()) warp.frames.push_back({&op.otherwise, warp.mask & ~taken});
  if ((warp.mask & taken) != 0) warp.frames.push_back({&op.body, warp.mask & taken});
}

void Machine::execute(Warp& warp, const ir::Commit& op) { ordering_.commit(warp.id, op.queue); }

void Machine::execute(Warp& warp, const ir::Wait& op) {
  // One elected lane issues and awaits the stores. Any lane may have issued the rest.
  if (op.queue != ir::Queue::stores) require_whole_warp(warp, "a wait");
  ordering_.wait(warp.id, op.queue, op.pending);
}

void Machine::execute(Warp& warp, const ir::Fence& op) {
  if (op.kind != ir::FenceKind::mbarrier_init) require_whole_warp(warp, "a fence");
  if (op.kind != ir::FenceKind::mma_registers) return ordering_.proxy_fence(warp.id);
  for (Warp::Hazard& hazard : warp.hazards) hazard.is_fenced = true;
}

// Even a warp barrier lets the other warps catch up, so that a hand-off which it fails to guard is seen as one.
void Machine::execute(Warp& warp, const ir::Barrier& op) {
  require_whole_warp(warp, "a barrier");
  warp.barrier = op.scope;
}

void Machine::execute(Warp& warp, const ir::MbarrierInit& op) {
  for_each_lane(warp.mask, [&](int) { ordering_.initialise(warp.id, slot_of(warp, op.barrier), op.arrivals); });
}

void Machine::execute(Warp& warp, const ir::MbarrierArrive& op) {
  Ordering::Slot slot = slot_of(warp, op.barrier);
  Lanes rank;
  rank.set(warp.block);
  if (op.cluster_rank) evaluate(warp, **op.cluster_rank, rank);
  for_each_lane(warp.mask, [&](int lane) {
    if (rank[lane] >= static_cast<Word>(kernel_.work.cluster)) {
      return findings_.add(Fault::out_of_bounds, kernel_.barriers[slot.barrier].name, "the cluster has no block {}",
                           rank[lane]);
    }
    slot.block = static_cast<int>(rank[lane]);
    ordering_.arrive(warp.id, slot, op.expected_bytes);
  });
}

void Machine::execute(Warp& warp, const ir::MbarrierWait& op) {
  require_whole_warp(warp, "an mbarrier wait");
  warp.waiting = ordering_.try_wait(warp.id, slot_of(warp, op.barrier), uniform(warp, op.parity)) ? nullptr : &op;
}

}  // namespace samebit::interp
