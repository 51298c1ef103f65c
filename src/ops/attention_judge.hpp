#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/attention_scratch.hpp"
#include "tune/subject.hpp"

namespace samebit {

/// Compares the outputs of one attention problem's schedules, bit for bit. The first that writes what sequences own,
/// and equals the reference in the sampled rows, becomes the baseline; each later one must equal the whole of it.
class AttentionJudge {
 public:
  /// The whole memory of out, then of lse if there is one.
  using Outputs = std::vector<std::vector<std::byte>>;
  /// The bits of a head's channels, then of its lse if there is one.
  using Row = std::vector<std::uint32_t>;

  /// The reference may cover about `reference_products`, but takes two rows at least.
  AttentionJudge(AttentionScratch& scratch, std::int64_t reference_products)
      : scratch_(scratch), reference_products_(reference_products) {}

  /// Runs the kernel, which may use `workspace_bytes`, and says what is wrong with its outputs. Where they differ from
  /// the baseline, the reference says which of them is at fault.
  std::optional<Fault> fault(const std::string& schedule, const AttentionKernel& kernel, std::size_t workspace_bytes);

  void forget_baseline() { baseline_.clear(); }
  /// Empty until a kernel has passed.
  [[nodiscard]] const Outputs& baseline() const { return baseline_; }
  [[nodiscard]] Row baseline_row(std::int64_t row) const { return row_in(baseline_, row); }
  [[nodiscard]] const AttentionScratch& scratch() const { return scratch_; }
  /// The rows that some sequence owns, ascending.
  [[nodiscard]] std::vector<std::int64_t> owned_rows() const;
  [[nodiscard]] std::vector<std::int64_t> sampled_rows() const;

  /// `out[0, 2, 7, 1] is 0x3f80`, then `against` and the other's bits, for the first element that differs.
  [[nodiscard]] std::optional<std::string> difference(std::int64_t row, const Row& found, std::string_view against,
                                                      const Row& other) const;

 private:
  [[nodiscard]] std::vector<const ScratchMatrix*> matrices() const;
  [[nodiscard]] Row row_in(const Outputs& outputs, std::int64_t row) const;
  [[nodiscard]] Row expected_row(std::int64_t row) const;
  [[nodiscard]] std::optional<std::string> coverage_fault(const Outputs& outputs) const;
  [[nodiscard]] std::optional<std::string> reference_fault(const Outputs& outputs, std::int64_t row) const;
  [[nodiscard]] std::optional<Fault> baseline_fault(const std::string& schedule, const Outputs& outputs) const;

  AttentionScratch& scratch_;
  std::int64_t reference_products_;
  Outputs baseline_;
  std::string baseline_schedule_;
};

/// One head of one query by the definition, from the values that the scratch is known to hold.
AttentionJudge::Row reference_row(const AttentionScratch& scratch, const AttentionSequence& sequence,
                                  std::int64_t query, std::int64_t head);

}  // namespace samebit
