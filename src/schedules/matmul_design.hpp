#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/ir/schedule.hpp"
#include "contract/matmul.hpp"
#include "schedules/matmul_activations.hpp"
#include "schedules/matmul_config.hpp"

namespace samebit {

/// How one operand's tile of [m or n, k] gets into shared memory.
struct OperandRoute {
  ir::Region region;
  bool transposed = false;  ///< K runs down the region's rows.
  ir::Engine engine = ir::Engine::threads;
  Format rounding = Format::f32;
  int accesses = 0;   ///< That each thread makes for a stage, unless TMA fills it.
  int registers = 0;  ///< That hold them on the way.
};

/// What follows from a config for one problem's types and layouts. It does not depend on the extents.
struct MatmulDesign {
  MatmulDesign(const MatmulProblem& problem, const MatmulConfig& config, const Target& target);

  MatmulConfig config;
  const Target* target;
  ir::Tiling tiling;
  OperandRoute a, b;
  std::optional<ir::Region> staging, parked;
  int depth = 0;        ///< Along K, of the operands that are in registers at once.
  int tree_levels = 0;  ///< Partial sums that a block keeps beside the running one.
  bool loads_addends = false;
  int own_registers = 0, own_shared_bytes = 0;  ///< Of the thread code that decodes and normalises.

  [[nodiscard]] int sums_per_thread() const { return config.m * config.n / (config.warps() * warp_size); }
  /// That fill the ring and drain it, leaving out a loader of its own.
  [[nodiscard]] int warps() const { return config.warps() + config.copiers; }
  /// Under a norm: the columns of a that the threads take at a time, and their shares of them.
  [[nodiscard]] int normalised_columns() const;
  [[nodiscard]] Activations::Shape activations() const;
  /// An estimate, with room for addresses.
  [[nodiscard]] int registers() const;
  /// Whether the loader is a whole warpgroup that gives its registers to the math warps.
  [[nodiscard]] bool moves_registers() const;
  [[nodiscard]] int shared_bytes() const;
  /// The most stages that fit.
  [[nodiscard]] int stages_within(int bytes) const;
};

inline constexpr int loader_registers = 40;
inline constexpr int math_registers = 232;

/// Why the driver would not run the schedule's loops to their ends; empty if it would.
std::string refusal_of_loops(const std::function<ir::Schedule()>& build, const MatmulProblem& problem,
                             const Target& target);

/// Why the design cannot run the problem; empty if it can. This is a quick filter: the verifier has the last word.
std::string refusal_of(const MatmulDesign& design, const MatmulProblem& problem, const Target& target);

}  // namespace samebit
