#pragma once

#include <memory>

#include "compiler/ir/thread_code.hpp"
#include "schedules/gemv_config.hpp"
#include "schedules/matmul_activations.hpp"

namespace samebit {

/// The schedule of a config that was not refused.
ir::Schedule build_gemv(const MatmulProblem& problem, const GemvConfig& config);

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

/// Leaves in `sums` the chain of the lane's piece of K.
void multiply_piece(ir::ThreadCode& code, const GemvFrame& frame);

/// Leaves in `sums` those of the lane's panel in this round. It ends after a read of shared memory, so a barrier must
/// come before the next round.
void multiply_panel(ir::ThreadCode& code, const GemvFrame& frame, const ir::Expr& round);

}  // namespace samebit
