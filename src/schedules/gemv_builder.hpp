#pragma once

#include "compiler/ir/thread_code.hpp"
#include "schedules/gemv_config.hpp"
#include "schedules/matmul_activations.hpp"

namespace samebit {

/// The schedule of a config that was not refused.
ir::Schedule build_gemv(const MatmulProblem& problem, const GemvConfig& config, const Target& target);

Activations::Shape activations_of(const MatmulProblem& problem, const GemvConfig& config);

/// Whether one load of b covers neighbours along K, and not neighbouring outputs.
bool loads_along_k(const MatmulProblem& problem);

/// What the two ways of multiplying share: a workgroup's tile, and each thread's part in it.
struct GemvFrame {
  const MatmulProblem& problem;
  const GemvConfig& config;
  const MatmulInterface& in;
  MatmulPlace tile;
  Activations activations;
  ir::Expr lane;
  /// A thread has the sums of `tokens` rows of a by `outputs` rows of the weights, the latter adjacent in `sums`.
  int tokens = 1, outputs = 1;
  std::function<ir::Expr(const ir::Expr&)> token_of, output_of;  ///< Within the tile.
  ir::Words sums;
};

/// One step of every lane, in two parts, so that a step's loads are in flight while other work goes on.
struct GemvStep {
  std::function<void(const ir::Expr& step)> load;
  /// It ends after a read of shared memory, so a barrier must come before it runs again.
  std::function<void(const ir::Expr& step)> multiply;
};

/// Continues in `sums` the chain of the lane's piece of K.
GemvStep chain_step(ir::ThreadCode& code, const GemvFrame& frame);

/// Sets `sums` to those of the lane's next panel.
GemvStep panel_step(ir::ThreadCode& code, const GemvFrame& frame);

}  // namespace samebit
