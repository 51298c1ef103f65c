#pragma once

#include <optional>
#include <string_view>

#include "cli/run_tools.hpp"
#include "samebit/quantize.hpp"

namespace samebit::cli {

/// An input that may be quantised: a packed GGUF tensor, or int8 codes with the input `scales`.
class WeightInput {
 public:
  WeightInput(const Options& options, const Settings& sources, std::string_view name);

  /// Only its shape means anything if it is quantised.
  [[nodiscard]] const HostTensor& tensor() const { return tensor_; }
  /// Nothing for a plain tensor. All axes but the last count as rows.
  [[nodiscard]] const std::optional<WeightBlocks>& blocks() const { return blocks_; }

 private:
  HostTensor tensor_;
  Inputs scales_;
  std::optional<WeightBlocks> blocks_;
};

Exit run_quantize(const Options& options);
Exit run_dequantize(const Options& options);

}  // namespace samebit::cli
