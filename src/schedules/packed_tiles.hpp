#pragma once

#include <optional>

#include "schedules/matmul_design.hpp"
#include "schedules/matmul_interface.hpp"
#include "schedules/packed_code.hpp"

// The two ways in which packed weights reach a tiled product.
namespace samebit {

/// As a ring's producer: the threads decode a step of the weights into `to`, from where they go on as dense ones do.
void fill_with_decoded(ir::KernelBuilder& kernel, const MatmulProblem& problem, const MatmulDesign& design,
                       const MatmulInterface& in, const ir::SharedTile& to, const ir::Expr& first_n,
                       const ir::Expr& first_k, const std::optional<ir::Expr>& end);

/// Decodes panels that lie in shared memory straight into the operand of a matrix instruction.
class OperandDecoder {
 public:
  OperandDecoder(ir::KernelBuilder& kernel, const MatmulProblem& problem, const MatmulDesign& design,
                 const MatmulInterface& in);

  [[nodiscard]] ir::LayoutKind kind() const { return kind_; }
  /// Takes one of the stage's panels into registers.
  void load(const ir::SharedTile& stage, const ir::Expr& panel);
  /// Sets a fragment that is one block deep. `k` is where that block starts.
  void decode(const ir::FragmentTile& to, int block, const ir::Expr& k);

 private:
  ir::KernelBuilder& kernel_;
  const MatmulDesign& design_;
  const MatmulInterface& in_;
  const PackedFormat& format_;
  DType dtype_;
  ir::LayoutKind kind_;
  ir::Layout layout_;
  std::vector<int> rows_;  ///< That a thread holds, counted from its first.
  std::optional<PanelWords> words_;
};

}  // namespace samebit
