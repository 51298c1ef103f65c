#pragma once

#include <memory>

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

/// One step of every lane. Loads are apart from their use, so that they are in flight while other work goes on.
class GemvStep {
 public:
  virtual ~GemvStep() = default;

  /// The steps whose activations wait in shared memory together.
  [[nodiscard]] virtual int span() const = 0;
  virtual void load_activations(const ir::Expr& span) = 0;
  virtual void stage_activations(const ir::Expr& span) = 0;
  virtual void load_weights(const ir::Expr& step) = 0;
  virtual void multiply(const ir::Expr& step) = 0;
};

/// Continues in `sums` the chain of the lane's piece of K.
std::unique_ptr<GemvStep> chain_step(ir::ThreadCode& code, const GemvFrame& frame);

/// Sets `sums` to those of the lane's next panel.
std::unique_ptr<GemvStep> panel_step(ir::ThreadCode& code, const GemvFrame& frame);

}  // namespace samebit
