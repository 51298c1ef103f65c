#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/arguments.hpp"
#include "compiler/ir/declarations.hpp"
#include "compiler/ir/layout.hpp"

// The lowered IR: what each thread does, down to every address and barrier. The verifier, the simulator and the emitter
// all read this and nothing else. Ids index the lists of the Kernel and the Interface.
namespace samebit::ir {

struct RegisterRef {
  int array = 0;
  Expr word;
};

struct GlobalRef {
  int tensor = 0;
  std::vector<Expr> coordinates;
  std::vector<Expr> ends;  ///< Unless every coordinate is below its end, a load gives zeros and a store is dropped.
  /// Of a placed access: it must hold too, and no coordinate may be negative.
  std::optional<Expr> condition;
};

struct SharedRef {
  int region = 0;
  Expr stage;
  Expr offset;  ///< In bytes.
};

using Address = std::variant<GlobalRef, SharedRef>;

struct MbarrierRef {
  int barrier = 0;
  Expr stage;
};

/// A wgmma matrix descriptor.
struct SharedOperand {
  SharedRef start;
  bool transposed = false;  ///< K runs down the region's rows.
  int swizzle_bytes = 0;
  int panel_stride = 0;  ///< Bytes between a transposed operand's panels.
  int group_stride = 0;  ///< Bytes between groups of eight rows.
};

using MmaOperand = std::variant<RegisterRef, SharedOperand>;

struct Op;
using Block = std::vector<Op>;

/// Declares a variable until the end of its block.
struct Let {
  int variable = 0;
  Expr value;
  int modulus = 0;  ///< Not 0: a counter, which Advance steps through [0, modulus).
};

struct Advance {
  int variable = 0;
  int modulus = 0;
};

struct For {
  int variable = 0;
  Expr begin, end, step;
  bool unrolled = false;
  Block body;
};

struct If {
  Expr condition;
  Block body, otherwise;
};

struct SetRegister {
  RegisterRef to;
  Expr value;
};

/// 2, 4, 8 or 16 bytes for each thread. Two bytes take the low half of a word.
struct Load {
  RegisterRef to;
  Address from;
  int bytes = 0;
};

struct Store {
  Address to;
  std::vector<Expr> words;
  int bytes = 0;
};

/// ldmatrix: lane l names row l % 8 of matrix l / 8, and each matrix of 8 rows of 16 bytes becomes one word of each
/// lane.
struct LoadMatrices {
  RegisterRef to;
  SharedRef from;
  int count = 0;
  bool transposed = false;
};

/// Loads one opaque matrix from shared memory, or stores one opaque sum there. `shared` is its first element.
struct MoveMatrix {
  RegisterRef matrix;
  SharedRef shared;
  bool transposed = false;  ///< Its rows are the region's columns. The rows of an operand lie across K.
  bool stores = false;
};

/// cp.async, on Queue::copies.
struct AsyncCopy {
  SharedRef to;
  GlobalRef from;
  int bytes = 0;
};

/// TMA. A load counts its bytes on `barrier`; without one it is a store, on Queue::stores.
struct TensorCopy {
  int map = 0;
  std::vector<Expr> coordinates;
  SharedRef shared;
  std::optional<MbarrierRef> barrier;
  bool multicast = false;    ///< To the same place and barrier in every block of the cluster.
  std::vector<Expr> taps;    ///< Under a walk: what is added to each pixel's height and width.
  bool is_last_use = false;  ///< A hint that the L2 cache should drop these bytes first.
};

/// A hint that brings a box into the L2 cache, or with no coordinates the map itself. That cache is coherent, so it
/// changes no value, whoever is writing the tensor.
struct TensorPrefetch {
  int map = 0;
  std::vector<Expr> coordinates;
};

/// Waits until the stream's earlier launches have ended, and their writes can be seen.
struct AwaitEarlierLaunches {};

/// A hint that the stream's next launch may start, once every block has given it or ended.
struct AdmitNextLaunch {};

/// rows x cols instructions, whose operands follow each other in their registers. An asynchronous instruction covers
/// all its cols in one issue, on Queue::products.
struct Multiply {
  const MmaInstruction* instruction = nullptr;
  RegisterRef sum;
  MmaOperand a, b;
  int rows = 1, cols = 1;
  bool from_zero = false;  ///< Of an asynchronous instruction: it ignores what the sum held.
};

enum class Queue : std::uint8_t { copies, products, stores };

/// Closes a group of the queue's operations.
struct Commit {
  Queue queue;
};

/// Waits until at most `pending` groups are in flight.
struct Wait {
  Queue queue;
  int pending = 0;
};

enum class FenceKind : std::uint8_t {
  async_proxy,    ///< Shows this thread's writes to shared memory to TMA and wgmma.
  mbarrier_init,  ///< The same for mbarriers that it initialised, across the cluster.
  mma_registers,  ///< Orders the warp's register accesses before its next wgmma.
};

struct Fence {
  FenceKind kind;
};

enum class Scope : std::uint8_t { warp, block, cluster, role };

struct Barrier {
  Scope scope;
};

struct MbarrierInit {
  MbarrierRef barrier;
  int arrivals = 0;
};

/// One arrival for each active lane.
struct MbarrierArrive {
  MbarrierRef barrier;
  int expected_bytes = 0;
  std::optional<Expr> cluster_rank;  ///< The block whose barrier it is; by default this one.
};

/// Waits until the last completed phase has this parity.
struct MbarrierWait {
  MbarrierRef barrier;
  Expr parity;
};

struct Op {
  std::variant<Let, Advance, For, If, SetRegister, Load, Store, LoadMatrices, MoveMatrix, AsyncCopy, TensorCopy,
               TensorPrefetch, Multiply, Commit, Wait, Fence, Barrier, MbarrierInit, MbarrierArrive, MbarrierWait,
               AwaitEarlierLaunches, AdmitNextLaunch>
      kind;
};

/// One of the three matrices of an opaque instruction.
struct OpaqueMatrix {
  const MmaInstruction* instruction = nullptr;
  LayoutKind kind = LayoutKind::accumulator;

  bool operator==(const OpaqueMatrix&) const = default;
  [[nodiscard]] bool is_sum() const { return kind == LayoutKind::accumulator; }
  [[nodiscard]] const RegisterLayout& layout() const;
  [[nodiscard]] int rows() const { return kind == LayoutKind::operand_b ? instruction->n : instruction->m; }
  [[nodiscard]] int cols() const { return is_sum() ? instruction->n : instruction->k; }
  [[nodiscard]] DType dtype() const { return is_sum() ? DType::f32 : storage_of(instruction->operands); }
  [[nodiscard]] int words() const { return rows() * cols() * size_of(dtype()) / (4 * warp_size); }
};

struct RegisterArray {
  std::string name;
  Type type = Type::f32;
  int words = 0;
  std::optional<OpaqueMatrix> opaque;  ///< It holds such matrices, one after another.
};

struct Mbarrier {
  std::string name;
  int stages = 1;
};

/// A TMA descriptor: boxes of rows x cols, with columns along the tensor's contiguous axis.
struct TensorMap {
  int tensor = 0;
  Format format = Format::f32;
  int row_axis = 0;
  int rows = 0, cols = 0;
  int swizzle_bytes = 0;
  int layers = 1;  ///< Along the third of `map_axes`.
  std::optional<PixelWalk> walk;

  bool operator==(const TensorMap&) const = default;
  [[nodiscard]] int box_bytes() const { return layers * rows * cols * size_of(format); }
};

/// A loop that drives a ring. The verifier tries trip counts around its depth.
struct PipelinedLoop {
  Expr count;
  int depth = 1;
};

struct Kernel {
  std::string name;
  WorkMap work;
  int blocks_per_multiprocessor = 1;
  bool starts_early = false;  ///< It may begin while earlier launches of its stream are running.
  std::vector<Role> roles;
  std::vector<Region> regions;
  std::vector<Mbarrier> barriers;
  std::vector<RegisterArray> registers;
  std::vector<TensorMap> tensor_maps;
  std::vector<std::string> variables;
  std::vector<PipelinedLoop> pipelined_loops;

  // Derived from the regions and barriers.
  std::vector<int> region_offsets, barrier_offsets;
  int shared_bytes = 0;

  Block prologue;                  ///< Every warp.
  std::vector<Block> role_bodies;  ///< One for each role.
  Block epilogue;                  ///< Every warp.

  [[nodiscard]] int warps() const;
  /// The most that a thread may use as the kernel is launched.
  [[nodiscard]] int launch_registers(const Target& target) const;
};

struct Program {
  Interface interface;
  std::vector<Kernel> kernels;
};

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Visits every op, parents first.
void for_each_op(const Block& block, const std::function<void(const Op&)>& visit);
void for_each_op(const Kernel& kernel, const std::function<void(const Op&)>& visit);

/// What one op refers to, leaving out the ops nested in it. The sizes are those of the access.
struct References {
  struct Registers {
    const RegisterRef* ref;
    int words;
  };
  struct Shared {
    const SharedRef* ref;
    int bytes;
  };
  struct Global {
    const GlobalRef* ref;
    int bytes;
  };

  std::vector<Expr> expressions;  ///< Those inside the references too.
  std::vector<Registers> registers;
  std::vector<Shared> shared;
  std::vector<Global> global;
  std::vector<const MbarrierRef*> barriers;
};

References references_of(const Op& op, const Kernel& kernel);

/// A tensor that the op, or one nested in it, reads or writes and that is not constant.
std::optional<int> changing_tensor_of(const Op& op, const Kernel& kernel, const Interface& interface);

/// The ids of the register arrays that a block uses, ascending.
std::vector<int> registers_used(const Block& block, const Kernel& kernel);

/// Words of each thread that one instruction's operand takes.
int operand_words(const MmaInstruction& instruction, const RegisterLayout& layout);
int sum_words(const MmaInstruction& instruction);

/// How many clusters' worth of tiles a call has; anything above max_tiles may be reported as max_tiles + 1.
int count_tiles(const WorkMap& work, const std::int32_t* scalars);

/// A name as part of an identifier in generated source. Nothing else of it gets there.
std::string identifier(std::string_view name);
std::string entry_name(const Program& program, std::size_t kernel);

/// A tensor's axes in the order of its map: the contiguous one, the rows, then the rest.
std::array<int, max_tensor_rank> map_axes(const TensorMap& map, const GlobalTensor& tensor);

}  // namespace samebit::ir
