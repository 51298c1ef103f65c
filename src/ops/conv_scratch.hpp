#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ops/conv_kernels.hpp"
#include "ops/matmul_scratch.hpp"

namespace samebit {

/// Everything that a convolution reads and writes, in private memory between guard bands. Each tensor is a matrix with
/// a row for each image or filter, and has gaps wherever its layout allows them.
class ConvScratch {
 public:
  using Weights = MatmulScratch::Weights;

  static ScratchMatrix::Shape shape_of(const ConvProblem& problem, ConvTensor tensor);
  /// On the device, but for the workspace.
  static double bytes_for(const Backend& backend, const ConvProblem& problem, Weights weights);

  ConvScratch(Backend& backend, const ConvProblem& problem, std::size_t workspace_bytes, Weights weights);

  /// Fills the inputs with values that depend on their places alone. Returns false if the deadline passed first.
  bool randomise(const Deadline& deadline = Deadline::never());
  /// For warm weights. Half of each sum cancels the other half, which leaves rounding errors, in their order. In the
  /// first and the last result, each product has a subnormal operand instead.
  void fill_extreme();

  /// Poisons the result and the workspace, runs the kernel and waits.
  void run(const ConvKernel& kernel);
  /// Whether the last run kept within `bytes` of the workspace.
  [[nodiscard]] bool workspace_guards_hold(std::size_t bytes) const { return workspace_.guards_hold(bytes); }
  /// Times `launches` launches, each on the next copy of the weights.
  Stopwatch stopwatch(ConvKernel kernel, int launches);

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] const ConvProblem& problem() const { return problem_; }
  [[nodiscard]] const ConvCall& call() const { return call_; }
  [[nodiscard]] const ScratchMatrix& operator[](ConvTensor tensor) const { return tensors_[tensor]; }
  /// The memory of some of a tensor's images or filters.
  [[nodiscard]] std::span<std::byte> rows(ConvTensor tensor, std::int64_t first, std::int64_t count = 1) const;
  /// The memory of all of them.
  [[nodiscard]] std::span<std::byte> rows(ConvTensor tensor) const;
  /// Empty if there is none.
  [[nodiscard]] std::span<std::byte> bias() const;

 private:
  Backend& backend_;
  ConvProblem problem_;
  int weight_copies_;
  int next_copy_ = 0;
  ByConvTensor<ScratchMatrix> tensors_;
  std::optional<ScratchMatrix> bias_;
  GuardedWorkspace workspace_;
  ConvCall call_;
};

/// The same problem with another number of images. The same kernels run it, unless they refuse.
inline ConvProblem with_images(ConvProblem problem, std::int64_t images) {
  problem.shape.images = images;
  return problem;
}

}  // namespace samebit
