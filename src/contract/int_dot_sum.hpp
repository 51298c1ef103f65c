#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "contract/packed_panels.hpp"

// The integer-dot contract's definition. It needs an IeeeEnvironment.
namespace samebit {

/// A row of activations as int8 codes, with a step for each block of 32.
struct QuantizedRow {
  explicit QuantizedRow(std::span<const float> row);

  std::vector<std::int8_t> codes;
  std::vector<float> steps;
};

/// The whole sum over K: exact integer dots, a chain over the blocks of each panel, then a chain of the panels' sums.
float integer_dot(const QuantizedRow& a, const WeightRow& w);

}  // namespace samebit
