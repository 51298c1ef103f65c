#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ops/guarded_workspace.hpp"
#include "ops/matmul_scratch.hpp"
#include "ops/row_kernels.hpp"

namespace samebit {

/// Everything that a row op's problem reads and writes, in private memory between guard bands.
class RowScratch {
 public:
  struct Part {
    const RowTensorInfo* info;
    ScratchMatrix matrix;
    std::size_t first_byte;  ///< In the matrix's memory.
    std::size_t bytes;       ///< From there on, gaps included.
    std::size_t row_bytes;   ///< What one of the call's rows takes, gaps included; 0 if all rows share the tensor.
  };

  /// On the device, for all the tensors or for the outputs alone.
  static double bytes_for(const RowProblem& problem, bool only_outputs = false);

  RowScratch(Backend& backend, const RowProblem& problem, std::size_t workspace_bytes);

  /// Fills the inputs with values that depend on their places alone. Returns false if the deadline passed first.
  bool randomise(const Deadline& deadline = Deadline::never());
  /// For small problems only: rows of wide, subnormal, tied, masked, huge and infinite values, in turn.
  void fill_extreme();

  /// Poisons the outputs and the workspace, runs the kernel and waits.
  void run(const LoadedRowKernel& kernel);
  /// Whether the last run kept within `bytes` of the workspace.
  [[nodiscard]] bool workspace_guards_hold(std::size_t bytes) const;
  Stopwatch stopwatch(LoadedRowKernel kernel, int launches);

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] const RowProblem& problem() const { return problem_; }
  [[nodiscard]] const RowCall& call() const { return call_; }
  [[nodiscard]] std::int64_t rows() const;
  /// The tensors that are present, in the order of the op's table.
  [[nodiscard]] std::span<const Part> parts() const { return parts_; }

 private:
  void fill_integers(const Part& part);

  Backend& backend_;
  RowProblem problem_;
  RowCall call_;
  std::vector<Part> parts_;
  GuardedWorkspace workspace_;
};

/// The same problem with another number of rows.
RowProblem with_rows(RowProblem problem, std::int64_t rows);

/// A few rows of the problem, and of at most `most_cols`, with the same layouts.
RowProblem corner_of(const RowProblem& problem, std::int64_t most_cols);

}  // namespace samebit
