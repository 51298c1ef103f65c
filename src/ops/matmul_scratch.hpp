#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ops/guarded_workspace.hpp"
#include "ops/host_matrix.hpp"
#include "ops/matmul_kernels.hpp"
#include "ops/packed_pattern.hpp"
#include "tune/deadline.hpp"

namespace samebit {

/// A batch of matrices in private device memory, as dense as the given layout can be, between two guard bands.
class ScratchMatrix {
 public:
  struct Shape {
    std::int64_t batch, rows, cols;
    OperandLayout layout;

    /// A double, which cannot overflow.
    [[nodiscard]] double bytes() const;
    /// With guard bands.
    [[nodiscard]] double allocated_bytes(int copies = 1) const;
  };

  /// The memory holds `copies` of the shape, and is not filled yet.
  ScratchMatrix(Backend& backend, const Shape& shape, int copies = 1);

  [[nodiscard]] MatrixView view(int copy = 0) const;
  /// All of it, guard bands included.
  [[nodiscard]] std::span<std::byte> memory() const { return {buffer_.get(), bytes_}; }
  /// The place of an element of the first copy in `memory`, counted in elements.
  [[nodiscard]] std::int64_t index_of(std::int64_t batch, std::int64_t row, std::int64_t col) const;

  /// Fills the memory with random values, none of them zero: zeros draw less power, and so run faster. Returns false if
  /// the deadline passed first.
  bool randomise(unsigned seed, const Deadline& deadline);
  /// Sets every element of a small matrix that has one copy and one batch, rounding to its type.
  void assign(const std::function<float(std::int64_t row, std::int64_t col)>& value);
  /// Replaces elements of a row of the first copy's first matrix, after `randomise`. Its type must hold the value.
  void plant(std::int64_t row, std::int64_t col, float value, std::int64_t count = 1);
  /// What the first copy holds, known without asking the device.
  [[nodiscard]] float value(std::int64_t batch, std::int64_t row, std::int64_t col) const;

 private:
  Backend& backend_;
  Shape shape_;
  MatrixView view_;  ///< Its data is null.
  std::size_t first_byte_;
  std::size_t copy_bytes_;
  std::size_t bytes_;
  Buffer buffer_;
  std::vector<float> pattern_;
  std::map<std::int64_t, float> planted_;  ///< By `index_of`.
};

/// How many copies of some bytes a timing must rotate over to find them out of the device's cache, as real use does.
int copies_to_stay_cold(const Backend& backend, double bytes);

/// Throws if an op's private tensors would be over `MatmulScratch::max_bytes`.
void require_within_scratch_limit(std::string_view op, double bytes, std::string_view remedy);

/// Everything that a problem reads and writes, in private memory.
class MatmulScratch {
 public:
  enum class Weights : std::uint8_t { warm, cold };

  /// The device memory that it takes for this schedule.
  static double bytes_for(const Backend& backend, const MatmulKernels& kernels, const MatmulProblem& problem,
                          const std::string& schedule, Weights weights);
  /// The limit for `check` and `bench`; a search has its own. Throws if the problem is over it.
  static constexpr double max_bytes = 16.0 * (1 << 30);
  static void require_within_limit(const Backend& backend, const MatmulKernels& kernels, const MatmulProblem& problem,
                                   std::span<const std::string> schedules);

  /// Has a workspace large enough for each of the schedules.
  MatmulScratch(Backend& backend, const MatmulKernels& kernels, const MatmulProblem& problem,
                std::span<const std::string> schedules, Weights weights);

  /// Fills the inputs. Returns false if the deadline passed first.
  bool randomise(const Deadline& deadline = Deadline::never());

  // For small problems only, with one batch and warm weights.
  /// Every product has one subnormal operand, so that nothing may be flushed.
  void fill_tiny();
  /// The second half of each sum cancels the first, so that an output is nothing but rounding errors, in their order.
  void fill_cancelling();

  /// Columns whose sums show their order even in a 16-bit output, in the first batch's first, middle and last row.
  [[nodiscard]] std::vector<std::int64_t> sensitive_columns() const;

  /// Poisons the output and the workspace, runs the kernel and waits.
  void run(const MatmulKernel& kernel);
  /// Whether the last run kept within `bytes` of the workspace.
  [[nodiscard]] bool workspace_guards_hold(std::size_t bytes) const { return workspace_.guards_hold(bytes); }
  /// Times `launches` launches, each on the next copy of b.
  Stopwatch stopwatch(MatmulKernel kernel, int launches);

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] const MatmulKernels& kernels() const { return kernels_; }
  [[nodiscard]] const MatmulProblem& problem() const { return problem_; }
  [[nodiscard]] const MatmulCall& call() const { return call_; }
  [[nodiscard]] const ScratchMatrix& a() const { return a_; }
  /// For packed weights it is memory only, and `packed` knows what that holds.
  [[nodiscard]] const ScratchMatrix& b() const { return b_; }
  [[nodiscard]] const std::optional<PackedPattern>& packed() const { return packed_; }
  [[nodiscard]] const std::optional<ScratchMatrix>& norm_weight() const { return norm_weight_; }
  [[nodiscard]] const ScratchMatrix& out() const { return out_; }
  [[nodiscard]] const std::optional<ScratchMatrix>& bias() const { return bias_; }
  [[nodiscard]] const std::optional<ScratchMatrix>& c() const { return c_; }

 private:
  void plant_cancelling_terms();
  void fill_addends(float scale);
  bool fill_packed(PackedPattern::Kind kind, const Deadline& deadline = Deadline::never());
  [[nodiscard]] MatrixView view_of_b(int copy) const;

  Backend& backend_;
  const MatmulKernels& kernels_;
  MatmulProblem problem_;
  int weight_copies_;
  int next_copy_ = 0;
  ScratchMatrix a_, b_, out_;
  std::optional<ScratchMatrix> bias_, c_, norm_weight_;
  std::optional<PackedPattern> packed_;
  GuardedWorkspace workspace_;
  MatmulCall call_;
};

}  // namespace samebit
