#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/placement.hpp"
#include "compiler/ir/program.hpp"

// The IR that authors write: whole tiles, roles and pipelines, and thread code where no tile will do.
namespace samebit::ir {

/// A tile in the registers of a role's first warps; any further ones repeat them. One that is tiled by an opaque
/// instruction can be indexed only through shared memory.
struct Fragment {
  std::string name;
  DType dtype = DType::f32;
  LayoutKind kind = LayoutKind::accumulator;
  Tiling tiling;
  int depth = 0;  ///< Of an operand.
};

/// Regions whose stages a producer fills and a consumer drains, in order. Between two roles it is lowered to mbarriers.
/// Within one, to block barriers, with the producer's part of the loop run ahead.
struct Ring {
  std::string name;
  std::vector<std::string> regions;
  std::string producer, consumer;
  /// Within one role: the steps whose loads are in flight at once, each into registers of its own.
  int prefetch = 1;
};

/// A tile of a tensor. Reads outside the tensor give zero, and writes there are dropped.
struct GlobalTile {
  std::string tensor;
  std::vector<Expr> origin;
  int row_axis = 0, col_axis = 1;
  std::optional<Expr> col_end;  ///< Columns from this coordinate on count as outside too.
  int layer_rows = 0;           ///< If not 0, so many rows lie at each coordinate of a tensor's third axis in turn.
  /// If not 0, the rows are gathered: the origin gives each row's start in terms of Fn::row. In each run of so many,
  /// the rows follow each other along `row_axis`, which lets TMA take them as one box.
  int gathered_run = 0;
};

struct SharedTile {
  std::string region;
  bool transposed = false;  ///< The tile's rows are the region's columns.
  Position<Expr> origin;
  std::optional<Expr> stage;  ///< By default, the stage of its ring that the role acquired last.
  bool repeats = false;       ///< The region's rows repeat, so that it can stand for a taller tile.

  [[nodiscard]] SharedTile at(const Expr& row, const Expr& col) const {
    return {region, transposed, origin + Position<Expr>{row, col}, stage, repeats};
  }
};

struct FragmentTile {
  std::string fragment;
};

using Tile = std::variant<GlobalTile, SharedTile, FragmentTile>;

struct Statement;
using Statements = std::vector<Statement>;

struct Loop {
  int variable = 0;
  Expr count;
  bool unrolled = false;
  Statements body;
};

/// The condition is the same for all of a warp's threads, and around a barrier for all of a block's.
struct When {
  Expr condition;
  Statements body, otherwise;
};

/// Names a value for the statements after it, in every role.
struct Define {
  int variable = 0;
  Expr value;
};

struct AsRole {
  std::string role;
  Statements body;
};

enum class End : std::uint8_t { producer, consumer };

/// Waits for the ring's next stage: empty for the producer, full for the consumer.
struct Acquire {
  std::string ring;
  End end;
};

/// Hands on the oldest stage that this end holds.
struct Release {
  std::string ring;
  End end;
};

enum class Engine : std::uint8_t {
  threads,      ///< Loads and stores; they can convert and transpose.
  async_copy,   ///< cp.async
  tensor_copy,  ///< TMA
};

enum class Caching : std::uint8_t {
  usual,
  last_use,  ///< The L2 cache drops the tile first.
  prefetch,  ///< The tile comes no further than the L2 cache, and the region only gives its shape.
};

/// A copy into shared memory fills a whole stage. Otherwise the fragment gives the shape.
struct Copy {
  Tile to, from;
  Engine engine = Engine::threads;
  Format rounding = Format::f32;  ///< Applied on the way into shared memory.
  bool multicast = false;         ///< The cluster's blocks want the same tile, so each loads a share for all.
  /// The region through which a fragment leaves by TMA, or an opaque one leaves at all: one instruction's rows for each
  /// warp.
  std::string staging;
  /// What each element of an opaque fragment becomes on its way out. It may use Fn::row, Fn::col and operand 0.
  std::optional<Expr> value;
  Caching caching = Caching::usual;  ///< Of a load by TMA.
};

/// sum += a * b^T over `depth` columns, in ascending order. An asynchronous instruction is only issued.
struct Mma {
  FragmentTile sum;
  Tile a, b;
  int depth = 0;
  bool from_zero = false;  ///< The sum starts at +0, which costs an asynchronous instruction nothing.
};

/// Waits until at most `pending` of the role's Mma statements are in flight.
struct MmaWait {
  int pending = 0;
};

/// Sets each element of a fragment. `value` may use Fn::row, Fn::col and Fn::operand.
struct Map {
  FragmentTile to;
  std::vector<FragmentTile> operands;
  Expr value;
  /// Elements at or beyond this row or column may be left as they are.
  std::optional<Position<Expr>> end;
};

/// Folds each row into a row vector: a thread's own elements in order, then lanes as a balanced tree.
struct Reduce {
  FragmentTile to, from;
  Fn combine = Fn::real_add;
};

/// A barrier that the author places, where no ring orders the accesses to a region.
struct Synchronize {
  bool within_warp = false;  ///< Else it is for the whole block.
};

/// What each thread of the role does, as a ThreadCode has written it. Its register arrays are the fragments.
struct PerThread {
  struct Stage {
    std::string region;
    int variable = 0;  ///< Takes the stage that the role acquired last.
  };

  Block body;
  std::vector<Stage> stages;
  std::vector<Expr> counts;  ///< Of the loops whose length follows from the scalars. The verifier tries a few trips.
  bool ends_fill = false;    ///< In a lockstep ring's producer: it runs once the step's loads have had time to land.
};

struct Statement {
  std::variant<Loop, When, Define, AsRole, Acquire, Release, Copy, Mma, MmaWait, Map, Reduce, Synchronize, PerThread>
      kind;
};

struct KernelSchedule {
  std::string name;
  WorkMap work;
  int blocks_per_multiprocessor = 1;  ///< That the registers must leave room for; 0 lets the compiler choose.
  std::vector<Role> roles;
  std::vector<Region> regions;
  std::vector<Ring> rings;
  std::vector<Fragment> fragments;
  std::vector<std::string> variables;
  Statements body;  ///< For one tile.
  /// It may begin while earlier launches are running. A role waits for them, unless all that it touches is constant.
  bool starts_early = false;
  Statements prefetches;  ///< For a block's first tile, before that wait.
};

/// Kernels that run one after another on the same arguments.
struct Schedule {
  Interface interface;
  std::vector<KernelSchedule> kernels;
  std::optional<Placement> placement;  ///< If the interface's tensors are only views.
};

}  // namespace samebit::ir
