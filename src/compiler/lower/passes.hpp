#pragma once

#include "compiler/lower/views.hpp"

// The parts of lowering, one file each.
namespace samebit::ir {

void lower_shared_fill(LoweringContext& context, const SharedView& to, const GlobalView& from, const Copy& copy);
void lower_fragment_load(LoweringContext& context, const Registers& to, const Tile& from);
void lower_fragment_store(LoweringContext& context, const Registers& from, const Copy& copy);
void lower_opaque_load(LoweringContext& context, const Registers& to, const Tile& from);
void lower_opaque_store(LoweringContext& context, const Registers& from, const Copy& copy);
void lower_mma(LoweringContext& context, const Mma& mma);
void lower_per_thread(LoweringContext& context, const PerThread& statement);
void lower_map(LoweringContext& context, const Map& map);
void lower_reduce(LoweringContext& context, const Reduce& reduce);

/// The id of the descriptor that moves boxes of `rows` x one panel between a tensor and a region.
int tensor_map_for(LoweringContext& context, const GlobalView& global, const SharedView& shared, Format format,
                   int rows);

/// Puts the launch's scalars and tensors in place of the schedule's, in all but the addresses of tiles.
void place_kernel(const Placement& placement, Interface& views, KernelSchedule& kernel);
Interface placed_interface(const Placement& placement, const Interface& views);

/// Wraps one tile's ops in the code that finds the block's tiles.
void lower_work_map(LoweringContext& context, Block tile, bool is_first_only = false);

/// Lets a lowered kernel begin before earlier launches have ended. Each role runs its `prefetches`, and then waits.
void lower_early_start(LoweringContext& context, std::vector<Block> prefetches);

/// Walks the statements once for each role. A subclass says what becomes of the pipelines.
class PipelineLowering {
 public:
  explicit PipelineLowering(LoweringContext& context) : context_(context) {}
  virtual ~PipelineLowering() = default;

  virtual void lower_kernel() = 0;

 protected:
  virtual void acquire(const Acquire& statement) = 0;
  virtual void release(const Release& statement) = 0;
  virtual void loop(const Loop& statement);

  /// The role's share of the body, with its work map; empty if it has none.
  Block lower_role(const Role& role);
  /// Does nothing unless the kernel starts early. It comes after the roles.
  void start_early();
  void lower(const Statements& statements);

  LoweringContext& context_;
  int loop_depth_ = 0;

 private:
  void lower(const Statement& statement);
  void copy(const Copy& statement);

  bool in_role_ = false;
};

/// Each role runs its own copy of the loops, and rings become pairs of mbarriers.
void lower_specialised(LoweringContext& context);

/// One role runs each loop's producer ahead of its consumer, between block barriers.
void lower_lockstep(LoweringContext& context);

}  // namespace samebit::ir
