#include <algorithm>
#include <map>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

bool multicasts_into(const Statements& statements, const Ring& ring) {
  return std::any_of(statements.begin(), statements.end(), [&](const Statement& statement) {
    return std::visit(Overloaded{[&](const Loop& loop) { return multicasts_into(loop.body, ring); },
                                 [&](const AsRole& section) { return multicasts_into(section.body, ring); },
                                 [&](const When& when) {
                                   return multicasts_into(when.body, ring) || multicasts_into(when.otherwise, ring);
                                 },
                                 [&](const Copy& copy) {
                                   const auto* to = std::get_if<SharedTile>(&copy.to);
                                   return copy.multicast && to != nullptr &&
                                          std::count(ring.regions.begin(), ring.regions.end(), to->region) != 0;
                                 },
                                 [](const auto&) { return false; }},
                      statement.kind);
  });
}

bool is_warp_barrier(const Op& op) {
  const auto* barrier = std::get_if<Barrier>(&op.kind);
  return barrier != nullptr && barrier->scope == Scope::warp;
}

bool only_releases(const Op& op) {
  const auto* branch = std::get_if<If>(&op.kind);
  if (branch != nullptr) return branch->otherwise.empty() && std::ranges::all_of(branch->body, only_releases);
  return std::holds_alternative<MbarrierArrive>(op.kind) || std::holds_alternative<Advance>(op.kind);
}

/// Rings that are released one after another need one barrier before them all.
void drop_repeated_barriers(Block& block) {
  bool is_synchronised = false;
  for (auto op = block.begin(); op != block.end();) {
    if (auto* loop = std::get_if<For>(&op->kind)) drop_repeated_barriers(loop->body);
    const bool is_repeated = is_synchronised && is_warp_barrier(*op);
    is_synchronised = is_warp_barrier(*op) || (is_synchronised && only_releases(*op));
    op = is_repeated ? block.erase(op) : op + 1;
  }
}

class Specialised : public PipelineLowering {
 public:
  using PipelineLowering::PipelineLowering;

  void lower_kernel() override {
    Kernel& kernel = context_.kernel;
    const Scope everyone = kernel.work.cluster > 1 ? Scope::cluster : Scope::block;
    Block initialise = context_.collect([&] {
      for (const Ring& ring : context_.source.rings) context_.attempt([&] { declare_barriers(ring); });
    });
    if (!initialise.empty()) {
      initialise.push_back({Fence{FenceKind::mbarrier_init}});
      Block in_one_lane{{If{builtin(Fn::elected), std::move(initialise), {}}}};
      kernel.prologue = {{If{equal(builtin(Fn::warp), 0), std::move(in_one_lane), {}}}, {Barrier{everyone}}};
    }
    for (const Role& role : context_.source.roles) kernel.role_bodies.push_back(lower_one_role(role));
    // A block's barriers must outlive its peers' arrivals on them.
    if (everyone == Scope::cluster) kernel.epilogue = {{Barrier{everyone}}};
    start_early();
  }

 private:
  struct RingState {
    const Ring* ring;
    int stages, full, empty;
    int blocks;  ///< Whose consumers must release a stage before it is filled again.
    // Of the role being lowered. Counters run over two laps, which gives both the stage and the parity.
    std::optional<int> acquired, released;
  };

  void declare_barriers(const Ring& ring) {
    const int stages = context_.stages_of(ring);
    const Role& consumer = context_.source.roles[context_.role_id(ring.consumer)];
    if (context_.role_id(ring.producer) == context_.role_id(ring.consumer)) {
      refuse(Fault::malformed, ring.name, "in a kernel of several roles, a ring joins two of them");
    }
    std::vector<Mbarrier>& barriers = context_.kernel.barriers;
    const int full = static_cast<int>(barriers.size());
    const int blocks = multicasts_into(context_.source.body, ring) ? context_.source.work.cluster : 1;
    barriers.push_back({ring.name + "_full", stages});
    barriers.push_back({ring.name + "_empty", stages});
    rings_.emplace(ring.name, RingState{&ring, stages, full, full + 1, blocks});
    context_.repeat("stage", stages, [&](const Expr& stage) {
      context_.emit(MbarrierInit{{full, stage}, 1});
      context_.emit(MbarrierInit{{full + 1, stage}, consumer.warps * blocks});
    });
  }

  Block lower_one_role(const Role& role) {
    bool produces = false;
    for (auto& [name, state] : rings_) {
      state.acquired = state.released = std::nullopt;
      produces |= state.ring->producer == role.name;
    }
    Block body = lower_role(role);
    drop_repeated_barriers(body);
    // One warp drives TMA. A producer has more only to give their registers away.
    if (produces && role.warps > 1 && !body.empty()) return {{If{equal(builtin(Fn::warp), 0), std::move(body), {}}}};
    return body;
  }

  RingState& state_of(const std::string& name, End end) {
    const auto found = rings_.find(name);
    if (found == rings_.end()) refuse(Fault::undeclared_name, name, "no usable ring has this name");
    const Ring& ring = *found->second.ring;
    if ((end == End::producer ? ring.producer : ring.consumer) != context_.role->name) {
      refuse(Fault::malformed, name, "role {} is not that end of the ring", context_.role->name);
    }
    return found->second;
  }

  int counter(std::optional<int>& id, const std::string& name, int modulus, int start) {
    if (!id) {
      id = context_.new_variable(name);
      context_.role_setup.push_back({Let{*id, start, modulus}});
    }
    return *id;
  }

  void acquire(const Acquire& statement) override {
    RingState& state = state_of(statement.ring, statement.end);
    const bool produces = statement.end == End::producer;
    // A fresh barrier counts as having completed an odd phase, so a producer that starts on that lap finds all empty.
    const int laps =
        counter(state.acquired, statement.ring + "_acquired", 2 * state.stages, produces ? state.stages : 0);
    const Expr parity = context_.let("parity", less(state.stages - 1, variable(laps)));
    const Expr stage = context_.let("stage", variable(laps) % state.stages);
    context_.emit(MbarrierWait{{produces ? state.empty : state.full, stage}, parity});
    context_.emit(Advance{laps, 2 * state.stages});
    int bytes = 0;
    for (const std::string& name : state.ring->regions) {
      const int region = context_.region_id(name);
      bytes += context_.source.regions[region].stage_bytes();
      context_.regions[region].stage = stage;
      if (produces) context_.regions[region].filled = MbarrierRef{state.full, stage};
    }
    if (produces) context_.in_one_lane([&] { context_.emit(MbarrierArrive{{state.full, stage}, bytes}); });
    if (trip_count_ != nullptr) context_.kernel.pipelined_loops.push_back({*trip_count_, state.stages});
  }

  void release(const Release& statement) override {
    RingState& state = state_of(statement.ring, statement.end);
    if (statement.end == End::producer) return;  // TMA hands the stage on as its last byte lands.
    const std::vector<std::string>& regions = state.ring->regions;
    if (std::any_of(regions.begin(), regions.end(),
                    [&](const auto& name) { return context_.regions[context_.region_id(name)].read_by_threads; })) {
      context_.emit(Barrier{Scope::warp});
    }
    const int stage = counter(state.released, statement.ring + "_released", state.stages, 0);
    const MbarrierRef empty{state.empty, variable(stage)};
    if (state.blocks == 1) {
      context_.in_one_lane([&] { context_.emit(MbarrierArrive{empty}); });
    } else {
      const Expr lane = builtin(Fn::lane);
      context_.when(less(lane, state.blocks), [&] { context_.emit(MbarrierArrive{empty, 0, lane}); });
    }
    context_.emit(Advance{stage, state.stages});
  }

  void loop(const Loop& statement) override {
    const Expr* outer = std::exchange(trip_count_, &statement.count);
    PipelineLowering::loop(statement);
    trip_count_ = outer;
  }

  std::map<std::string, RingState> rings_;
  const Expr* trip_count_ = nullptr;
};

}  // namespace

void lower_specialised(LoweringContext& context) { Specialised(context).lower_kernel(); }

}  // namespace samebit::ir
