#pragma once

#include <bit>
#include <map>
#include <optional>
#include <vector>

#include "compiler/interp/domain.hpp"
#include "compiler/interp/ordering.hpp"

namespace samebit::interp {

/// A value in every lane of a warp. Most indices are the same in all, and then only the first word is kept.
struct Lanes {  // NOLINT(*-member-init): clearing the words would cost more than most evaluations.
  bool is_uniform = true;
  Words words;

  [[nodiscard]] Word operator[](int lane) const { return words[is_uniform ? 0 : lane]; }
  void set(Word value) {
    is_uniform = true;
    words[0] = value;
  }
  Words& spread() {
    if (is_uniform) words.fill(words[0]);
    is_uniform = false;
    return words;
  }
};

using Mask = std::uint32_t;
inline constexpr Mask all_lanes = 0xFFFFFFFFU;

template <class Visit>
void for_each_lane(Mask mask, Visit&& visit) {
  if (mask == all_lanes) {
    for (int lane = 0; lane < warp_size; ++lane) visit(lane);
    return;
  }
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

struct Warp {
  /// A block of ops in progress, and the loop that repeats it, if any.
  struct Frame {
    const ir::Block* block;
    Mask mask;
    std::size_t next = 0;
    const ir::For* loop = nullptr;
    std::int32_t end = 0, step = 0;
  };

  struct Hazard {
    std::uint32_t product_group = 0;  ///< Of the last wgmma that uses the array.
    bool is_fenced = false;
  };

  int id = 0;     ///< Within the cluster.
  int block = 0;  ///< Within the cluster.
  int role = -1;
  int section = 0;  ///< How many of the prologue, the role's body and the epilogue it has begun.
  int index = 0;    ///< Fn::warp
  Mask mask = all_lanes;
  std::vector<Frame> frames;
  std::vector<Lanes> variables;
  std::vector<Words> registers;
  std::vector<Hazard> hazards;
  std::optional<ir::Scope> barrier;  ///< That it waits at.
  const ir::MbarrierWait* waiting = nullptr;
};

/// One cluster's warps, registers and shared memory. Asynchronous operations take effect as they are issued; Ordering
/// reports any use that would notice if they did not.
class Machine {
 public:
  Machine(const ir::Interface& interface, const ir::Kernel& kernel, const std::int32_t* scalars, int blocks,
          Domain& domain, ir::Findings& findings);

  /// False if it deadlocks.
  bool run_cluster(int first_block);

 private:
  /// Where an instruction's operand keeps one position of its tile.
  struct Holder {
    int lane, element;
  };
  struct Holders {
    std::vector<Holder> a, b, d;
  };

  /// Each lane's part of a global access.
  struct GlobalLanes {
    std::array<Lanes, max_tensor_rank> coordinates;
    Mask inside;

    [[nodiscard]] Coordinates of(int lane) const {
      return {static_cast<std::int32_t>(coordinates[0][lane]), static_cast<std::int32_t>(coordinates[1][lane]),
              static_cast<std::int32_t>(coordinates[2][lane]), static_cast<std::int32_t>(coordinates[3][lane])};
    }
  };

  // control.cpp
  void start(Warp& warp);
  bool enter_next_section(Warp& warp);
  bool run_until_blocked(Warp& warp);
  bool release_barrier(ir::Scope scope, int first_warp, int warps);
  bool release_barriers(ir::Scope scope, int warps_each);
  void report_deadlock();
  void require_whole_warp(const Warp& warp, std::string_view what);
  Ordering::Slot slot_of(Warp& warp, const ir::MbarrierRef& ref);
  void execute(Warp& warp, const ir::Let& op);
  void execute(Warp& warp, const ir::Advance& op);
  void execute(Warp& warp, const ir::For& op);
  void execute(Warp& warp, const ir::If& op);
  void execute(Warp& warp, const ir::Commit& op);
  void execute(Warp& warp, const ir::Wait& op);
  void execute(Warp& warp, const ir::Fence& op);
  void execute(Warp& warp, const ir::Barrier& op);
  void execute(Warp& warp, const ir::MbarrierInit& op);
  void execute(Warp& warp, const ir::MbarrierArrive& op);
  void execute(Warp& warp, const ir::MbarrierWait& op);
  // Here a launch begins after the last has ended, and there is no cache.
  void execute(Warp& /*warp*/, const ir::AwaitEarlierLaunches& /*op*/) {}
  void execute(Warp& /*warp*/, const ir::AdmitNextLaunch& /*op*/) {}
  void execute(Warp& /*warp*/, const ir::TensorPrefetch& /*op*/) {}

  // evaluate.cpp
  void evaluate(Warp& warp, const ir::Node& node, Lanes& result);
  void evaluate_integer(Warp& warp, const ir::Node& node, Lanes& result);
  void evaluate_real(Warp& warp, const ir::Node& node, Lanes& result);
  void evaluate_claim(Warp& warp, const ir::Node& node, Lanes& result);
  void evaluate_load(Warp& warp, const ir::Node& node, Lanes& result);
  std::int32_t uniform(Warp& warp, const ir::Expr& expr);
  /// The words from `word` on, for an instruction other than wgmma.
  Words* touch_registers(Warp& warp, int array, const ir::Expr& word);
  void execute(Warp& warp, const ir::SetRegister& op);

  // memory.cpp
  std::byte* shared_at(int block, int region, int offset) {
    return &shared_[block * kernel_.shared_bytes + kernel_.region_offsets[region] + offset];
  }
  void locate(Warp& warp, const ir::SharedRef& ref, int alignment, Lanes& offsets);
  void locate(Warp& warp, const ir::GlobalRef& ref, int bytes, GlobalLanes& lanes);
  /// The hardware's permutation of an offset within a region.
  static int swizzled(int region_offset, int offset, int swizzle_bytes) {
    const int address = region_offset + offset;
    return swizzle_bytes == 0 ? offset : offset ^ (address >> 3 & (swizzle_bytes - 16));
  }
  void move_layer(const ir::TensorCopy& op, const Coordinates& corner, int block, int offset);
  using Taps = std::array<std::int32_t, 2>;
  void move_pixels(const ir::TensorCopy& op, Coordinates pixel, const Taps& taps, int block, int offset);
  void move_box(const ir::TensorCopy& op, Coordinates corner, const Taps& taps, int block, int offset);
  void execute(Warp& warp, const ir::Load& op);
  void execute(Warp& warp, const ir::Store& op);
  void execute(Warp& warp, const ir::LoadMatrices& op);
  void execute(Warp& warp, const ir::MoveMatrix& op);
  void execute(Warp& warp, const ir::AsyncCopy& op);
  void execute(Warp& warp, const ir::TensorCopy& op);

  // multiply.cpp
  const Holders& holders_of(const MmaInstruction& instruction);
  Words* opaque_registers(Warp& warp, const ir::RegisterRef& ref);
  Words* operand_registers(Warp& warp, const ir::RegisterRef& ref, const MmaInstruction& instruction);
  void gather(Warp& warp, const ir::Multiply& op, Axis side, std::vector<Word>& values);
  void gather_shared(Warp& warp, const ir::SharedOperand& operand, const MmaInstruction& instruction, int first_line,
                     int lines, std::vector<Word>& values);
  void multiply_integers(Warp& warp, const ir::Multiply& op);
  void multiply_in_each_thread(Warp& warp, const ir::Multiply& op);
  void execute(Warp& warp, const ir::Multiply& op);

  const ir::Interface& interface_;
  const ir::Kernel& kernel_;
  const std::int32_t* scalars_;
  const int blocks_;
  Domain& domain_;
  const bool has_data_;
  ir::Findings& findings_;
  Ordering ordering_;

  std::vector<Coordinates> extents_;
  std::vector<int> first_register_;
  std::map<const MmaInstruction*, Holders> holders_;
  std::vector<Word> left_, right_;

  int first_block_ = 0;
  std::vector<Warp> warps_;
  std::vector<std::byte> shared_;
};

}  // namespace samebit::interp
