#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/attention_kernels.hpp"
#include "ops/matmul_scratch.hpp"

namespace samebit {

/// Everything that an attention problem reads and writes, in private memory between guard bands. A row of a matrix
/// is one head of one token.
class AttentionScratch {
 public:
  /// Cold caches rotate over enough copies to leave the device's own cache, if the problem is a decode.
  enum class Caches : std::uint8_t { warm, cold };
  /// A captured graph keeps one schedule while its sequences grow.
  enum class Lengths : std::uint8_t { full, growing };

  /// Integers on the host and on the device.
  struct Integers {
    std::vector<std::int32_t> values;
    Buffer on_device;
  };

  /// On the device, without the workspace.
  static double bytes_for(const Backend& backend, const AttentionProblem& problem, Caches caches);
  static double output_bytes(const AttentionProblem& problem);
  /// How many lengths `growing` times, and the mean share of the cache that they fill.
  static int timed_lengths(const AttentionProblem& problem);
  static double timed_share(const AttentionProblem& problem);

  /// A paged cache may get fewer pages than the problem's.
  AttentionScratch(Backend& backend, const AttentionProblem& problem, std::size_t workspace_bytes, Caches caches);

  /// Random values in full caches, whose pages are shuffled. Returns false if the deadline passed first.
  bool randomise(const Deadline& deadline = Deadline::never());
  /// For small problems with warm caches only. The sequences are ragged, padded, cropped and empty, some integers are
  /// out of range, the values are wide, tiny, tied and huge, and unused slots hold NaN.
  void fill_extreme();

  /// Poisons the outputs and the workspace, runs the kernel and waits.
  void run(const AttentionKernel& kernel);
  /// Whether the last run kept within `bytes` of the workspace.
  [[nodiscard]] bool workspace_guards_hold(std::size_t bytes) const { return workspace_.guards_hold(bytes); }
  /// With growing lengths, each of the launches is the mean of a short, a middle and a full one.
  Stopwatch stopwatch(AttentionKernel kernel, int launches, Lengths lengths);

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] const AttentionProblem& problem() const { return problem_; }
  [[nodiscard]] const AttentionCall& call() const { return call_; }
  /// Its integers are on the host.
  [[nodiscard]] AttentionSequence sequence(std::int64_t index) const { return {host_call_, index}; }
  [[nodiscard]] std::int64_t row_of(const AttentionSequence& sequence, std::int64_t query, std::int64_t head) const;
  [[nodiscard]] std::int64_t cached_row_of(const AttentionSequence& sequence, std::int64_t slot,
                                           std::int64_t kv_head) const;

  [[nodiscard]] const ScratchMatrix& q() const { return q_; }
  [[nodiscard]] const ScratchMatrix& k() const { return k_; }
  [[nodiscard]] const ScratchMatrix& v() const { return v_; }
  [[nodiscard]] const ScratchMatrix& out() const { return out_; }
  [[nodiscard]] const std::optional<ScratchMatrix>& lse() const { return lse_; }

 private:
  void place(std::optional<AttentionView> AttentionCall::*view, std::vector<std::int32_t> values);
  void place_full_sequences();
  void place_ragged_sequences();
  [[nodiscard]] std::vector<std::int32_t> shuffled_pages() const;

  Backend& backend_;
  AttentionProblem problem_;
  int cache_copies_;
  int next_copy_ = 0;
  ScratchMatrix q_, k_, v_, out_;
  std::optional<ScratchMatrix> lse_;
  std::vector<Integers> integers_;
  GuardedWorkspace workspace_;
  AttentionCall call_, host_call_;
};

/// A few sequences and queries of the problem, with the same layouts and at least so many slots.
AttentionProblem corner_of(const AttentionProblem& problem, std::int64_t most_queries, std::int64_t slots);

}  // namespace samebit
