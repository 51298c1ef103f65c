#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/conv_scratch.hpp"
#include "ops/output_judge.hpp"

namespace samebit {

class ConvJudge final : public OutputJudge {
 public:
  /// All that it keeps: a result, and the inputs that the reference reads.
  static double host_bytes(const ConvProblem& problem);

  /// The reference may cost about `reference_products` multiplications. If that is enough, it covers every output.
  ConvJudge(ConvScratch& scratch, std::int64_t reference_products);

  /// Runs the kernel, which may use `workspace_bytes`, and says what is wrong with its result.
  std::optional<Fault> fault(const std::string& schedule, const ConvKernel& kernel, std::size_t workspace_bytes);

  [[nodiscard]] const ConvScratch& scratch() const { return scratch_; }
  [[nodiscard]] std::int64_t reference_outputs() const { return std::ssize(rows_) * std::ssize(cols_); }

 private:
  std::optional<std::string> sampled_fault() override;
  std::optional<Expected> expected_at(std::int64_t index) override;

  [[nodiscard]] std::int64_t index_of(const ConvExtents& at) const;
  [[nodiscard]] std::string place_of(const ConvExtents& at) const;
  std::uint32_t reference_at(const ConvExtents& at);

  ConvScratch& scratch_;
  ConvTensor result_;
  ConvExtents extents_;
  /// The reference covers every combination: images or filters, and elements of one in the order of their coordinates.
  std::vector<std::int64_t> rows_, cols_;

  /// The call on copies of the inputs. Unless it sums over the batch, one image stands for all.
  ConvCall on_host_;
  ByConvTensor<std::vector<std::byte>> copies_;
  std::vector<std::byte> bias_copy_;
  std::int64_t copied_image_ = -1;
};

}  // namespace samebit
