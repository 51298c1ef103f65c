#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/host_tensor.hpp"

namespace samebit {

/// Where two dense tensors of one type and shape first differ.
struct ElementDifference {
  std::string tensor;
  DType dtype;
  Shape index;
  std::uint64_t first_bits, second_bits;
  std::int64_t differing, compared;  ///< Elements.

  /// `out[1, 2] is 0x3f80 (1) in the trace and 0x4000 (2) on cpu; 1 of 8 elements differ`
  [[nodiscard]] std::string text(std::string_view first_place, std::string_view second_place) const;
};

/// Nothing if their bytes are equal.
std::optional<ElementDifference> compare_elements(std::string_view name, const Tensor& shape, std::string_view first,
                                                  std::string_view second);

}  // namespace samebit
