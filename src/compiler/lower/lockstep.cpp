#include <algorithm>
#include <utility>

#include "compiler/lower/passes.hpp"

namespace samebit::ir {
namespace {

constexpr int max_prefetch = 8;

/// A loop's body, split into what fills its rings and what drains them.
struct Pipeline {
  Statements producer, consumer;
  Statements
      finisher;  ///< Products of fragments that end the body. They need no stage, so one can be filled meanwhile.
  std::vector<int> regions;
  int stages = 0;
  int prefetch = 1;
};

/// The lowered parts of one step.
struct Step {
  const Block &loads, &stores, &consume, &finish;
  std::optional<int> set;  ///< The variable that names its set of registers, if there are several.
};

bool multiplies_fragments(const Statement& statement) {
  const auto* mma = std::get_if<Mma>(&statement.kind);
  return mma != nullptr && std::holds_alternative<FragmentTile>(mma->a) && std::holds_alternative<FragmentTile>(mma->b);
}

class Lockstep : public PipelineLowering {
 public:
  using PipelineLowering::PipelineLowering;

  void lower_kernel() override {
    context_.kernel.role_bodies.push_back(lower_role(context_.source.roles[0]));
    start_early();
  }

 private:
  // The loop's own barriers do the work of acquiring and releasing.
  void acquire(const Acquire& statement) override { require_driven(statement.ring); }
  void release(const Release& statement) override { require_driven(statement.ring); }

  void require_driven(const std::string& name) const {
    const Ring& ring = context_.source.rings[context_.ring_id(name)];
    if (context_.role_id(ring.producer) != context_.role_id(ring.consumer) || ring.regions.empty() ||
        !context_.regions[context_.region_id(ring.regions[0])].stage) {
      refuse(Fault::malformed, name,
             "within one role, a ring is filled directly in a loop and drained inside that loop");
    }
  }

  [[nodiscard]] Pipeline split(const Loop& loop) const {
    Pipeline pipeline;
    for (const Statement& statement : loop.body) {
      const auto* section = std::get_if<AsRole>(&statement.kind);
      const auto* first =
          section == nullptr || section->body.empty() ? nullptr : std::get_if<Acquire>(&section->body[0].kind);
      if (first == nullptr || first->end != End::producer) {
        pipeline.consumer.push_back(statement);
        continue;
      }
      const Ring& ring = context_.source.rings[context_.ring_id(first->ring)];
      const int stages = context_.stages_of(ring);
      if (ring.prefetch < 1 || ring.prefetch > max_prefetch) {
        refuse(Fault::malformed, ring.name, "a ring prefetches 1 to {} steps", max_prefetch);
      }
      if (pipeline.stages != 0 && (stages != pipeline.stages || ring.prefetch != pipeline.prefetch)) {
        refuse(Fault::stage_out_of_range, ring.name, "the rings of one lockstep loop need the same depth");
      }
      pipeline.stages = stages;
      pipeline.prefetch = ring.prefetch;
      pipeline.producer.push_back(statement);
      for (const std::string& name : ring.regions) pipeline.regions.push_back(context_.region_id(name));
    }
    while (!pipeline.consumer.empty() && multiplies_fragments(pipeline.consumer.back())) {
      pipeline.finisher.insert(pipeline.finisher.begin(), pipeline.consumer.back());
      pipeline.consumer.pop_back();
    }
    return pipeline;
  }

  /// Lowers one half of the body, for the step in the loop's variable.
  Block half(const Loop& loop, const Pipeline& pipeline, const Statements& statements) {
    for (const int region : pipeline.regions)
      context_.regions[region].stage = variable(loop.variable) % pipeline.stages;
    Block block = context_.collect([&] { lower(statements); });
    for (const int region : pipeline.regions) context_.regions[region].stage.reset();
    return block;
  }

  void emit_step(const Loop& loop, const Expr& step, const Expr& count, Block block) {
    if (block.empty()) return;
    block.insert(block.begin(), {Let{loop.variable, step}});
    context_.emit(If{less(step, count), std::move(block), {}});
  }

  [[nodiscard]] bool any_region(const Pipeline& pipeline, bool RegionState::*flag) const {
    return std::any_of(pipeline.regions.begin(), pipeline.regions.end(),
                       [&](int region) { return context_.regions[region].*flag; });
  }

  [[nodiscard]] bool touches_shared_memory(const Block& block) const {
    bool touches = false;
    for_each_op(block, [&](const Op& op) { touches |= !references_of(op, context_.kernel).shared.empty(); });
    return touches;
  }

  /// Later steps wait in registers, so their loads overlap this step's arithmetic however few stages there are. Steps
  /// past the last are loaded and stored too: behind a branch, compilers copy the registers and so wait for the loads.
  void prefetch_into_registers(const Loop& loop, const Pipeline& pipeline, const Expr& count, const Barrier& barrier,
                               const Step& step) {
    const int sets = pipeline.prefetch;
    const auto emit_part = [&](const Expr& index, const Expr& slot, const Expr& condition, Block block) {
      if (block.empty()) return;
      block.insert(block.begin(), {Let{loop.variable, index}});
      if (step.set) block.insert(block.begin(), {Let{*step.set, slot % sets}});
      context_.emit(If{condition, std::move(block), {}});
    };
    const auto refill = [&](const Expr& turn, const Expr& slot) {
      emit_part(turn + slot, slot, 1, step.stores);
      emit_part(turn + slot + sets, slot, 1, step.loads);
    };
    context_.repeat("early", sets, [&](const Expr& slot) { emit_part(slot, slot, 1, step.loads); });
    refill(0, 0);
    const int id = context_.new_variable("turn");
    const Expr turn = variable(id);
    const auto take_turn = [&](const Expr& slot) {
      const Expr exists = sets == 1 ? 1 : max(equal(slot, 0), less(turn + slot, count));
      context_.emit(barrier);
      emit_part(turn + slot, slot, exists, step.consume);
      if (pipeline.stages == 1) context_.emit(barrier);
      refill(turn, slot + 1);
      emit_part(turn + slot, slot, exists, step.finish);
    };
    context_.emit(For{id, 0, count, sets, false, context_.collect([&] { context_.repeat("slot", sets, take_turn); })});
    if (runs_again()) context_.emit(barrier);
  }

  [[nodiscard]] bool runs_again() const { return loop_depth_ > 0 || context_.source.work.persistent; }

  void loop(const Loop& loop) override {
    const Pipeline pipeline = split(loop);
    if (pipeline.stages == 0) return PipelineLowering::loop(loop);
    context_.kernel.pipelined_loops.push_back({loop.count, std::max(pipeline.stages, pipeline.prefetch)});

    const std::optional<int> set = pipeline.prefetch > 1 ? std::optional(context_.new_variable("set")) : std::nullopt;
    Transit transit{.sets = pipeline.prefetch, .set = set ? variable(*set) : 0};
    Transit* const outer = std::exchange(context_.transit, &transit);
    const Block loads = half(loop, pipeline, pipeline.producer);
    context_.transit = outer;
    const Block& stores = transit.stores;
    ++loop_depth_;
    Block consume = half(loop, pipeline, pipeline.consumer);
    const Block finish = half(loop, pipeline, pipeline.finisher);
    --loop_depth_;

    const bool is_async = any_region(pipeline, &RegionState::written_by_async_copy);
    const Barrier barrier{context_.role->warps == 1 ? Scope::warp : Scope::block};
    const Expr count = context_.let("steps", loop.count);
    if ((pipeline.stages == 1 || set) && !touches_shared_memory(loads)) {
      return prefetch_into_registers(loop, pipeline, count, barrier, {loads, stores, consume, finish, set});
    }
    if (set) refuse(Fault::malformed, "prefetch", "only copies through registers can be prefetched; use more stages");
    consume.insert(consume.end(), finish.begin(), finish.end());
    const int ahead = pipeline.stages - 1;
    // Every step commits a group, empty or not, so that a fixed number in flight always means the same thing.
    const auto start_fill = [&](const Expr& step) {
      emit_step(loop, step, count, loads);
      if (is_async) context_.emit(Commit{Queue::copies});
    };
    const auto fill = [&](const Expr& step) {
      start_fill(step);
      emit_step(loop, step, count, stores);
    };

    const int early = context_.new_variable("early");
    if (ahead > 0) context_.emit(For{early, 0, ahead, 1, false, context_.collect([&] { fill(variable(early)); })});
    const int turn = context_.new_variable("turn");
    context_.emit(For{turn, 0, count, 1, false, context_.collect([&] {
                        if (ahead == 0) fill(variable(turn));
                        if (is_async) context_.emit(Wait{Queue::copies, std::max(ahead - 1, 0)});
                        if (any_region(pipeline, &RegionState::read_by_wgmma))
                          context_.emit(Fence{FenceKind::async_proxy});
                        // With several stages, one barrier both publishes this step's stage and frees the last one's.
                        context_.emit(barrier);
                        if (ahead > 0) start_fill(variable(turn) + ahead);
                        emit_step(loop, variable(turn), count, consume);
                        if (ahead > 0) emit_step(loop, variable(turn) + ahead, count, stores);
                        if (ahead == 0) context_.emit(barrier);
                      })});
    if (runs_again() && ahead > 0) context_.emit(barrier);
  }
};

}  // namespace

void lower_lockstep(LoweringContext& context) { Lockstep(context).lower_kernel(); }

}  // namespace samebit::ir
