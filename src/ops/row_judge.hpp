#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/row_scratch.hpp"
#include "tune/subject.hpp"

namespace samebit {

/// Compares the outputs of one row problem's schedules, bit for bit. The first that is written everywhere and equals
/// the reference in the sampled rows becomes the baseline; each later one must equal the whole of it.
class RowJudge {
 public:
  /// For each of the scratch's parts, its whole memory if it is an output.
  using Outputs = std::vector<std::vector<std::byte>>;

  /// The reference may cover about `reference_elements`, but takes the first and the last row at least.
  RowJudge(RowScratch& scratch, std::int64_t reference_elements);

  /// Runs the kernel, which may use `workspace_bytes`, and says what is wrong with its outputs. Where they differ from
  /// the baseline, the reference says which of them is at fault.
  std::optional<Fault> fault(const std::string& schedule, const LoadedRowKernel& kernel, std::size_t workspace_bytes);

  void forget_baseline() { baseline_.clear(); }
  /// Empty until a kernel has passed.
  [[nodiscard]] const Outputs& baseline() const { return baseline_; }
  [[nodiscard]] std::int64_t reference_rows() const { return std::ssize(rows_); }

 private:
  [[nodiscard]] std::optional<std::string> coverage_fault(const Outputs& outputs) const;
  [[nodiscard]] std::optional<std::string> reference_fault(const Outputs& outputs, std::int64_t row) const;
  [[nodiscard]] std::optional<Fault> baseline_fault(const std::string& schedule, const Outputs& outputs) const;

  RowScratch& scratch_;
  std::vector<std::int64_t> rows_;
  Outputs baseline_;
  std::string baseline_schedule_;
};

RowJudge::Outputs outputs_of(const RowScratch& scratch);

/// The bytes of one row in a part's whole memory.
std::span<const std::byte> row_in(const RowScratch::Part& part, std::span<const std::byte> memory, std::int64_t row);

/// `out[2, 7] is 0x3f80`, then `against` and the other's bits, for the first element that differs between two rows.
std::optional<std::string> row_difference(const RowScratch::Part& part, std::int64_t row,
                                          std::span<const std::byte> found, std::string_view against,
                                          std::span<const std::byte> other);

/// The elements of all outputs in one row.
std::int64_t outputs_per_row(const RowProblem& problem);

}  // namespace samebit
