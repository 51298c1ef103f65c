#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/output_judge.hpp"

namespace samebit {

class MatmulJudge final : public OutputJudge {
 public:
  /// The reference may cost about `reference_products` multiplications. If that is enough, it covers every output.
  MatmulJudge(MatmulScratch& scratch, std::int64_t reference_products);

  /// Runs the kernel, and says what is wrong with its output.
  std::optional<Fault> fault(const std::string& schedule, const MatmulKernel& kernel);

  [[nodiscard]] std::int64_t reference_outputs() const;
  [[nodiscard]] std::uint32_t baseline_bits(std::int64_t batch, std::int64_t row, std::int64_t col) const;

 private:
  std::optional<std::string> sampled_fault() override;
  std::optional<Expected> expected_at(std::int64_t index) override;

  MatmulScratch& scratch_;
  std::vector<std::int64_t> batches_, rows_, cols_;  ///< The reference covers every combination of these.
};

}  // namespace samebit
