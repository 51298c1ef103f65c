#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "support/guarded_tensor.hpp"

namespace samebit::test {

enum class Values : std::uint8_t {
  ordinary,
  wide,        ///< Exponents far apart, so that alignment drops bits.
  ties,        ///< Halfway between two values of a narrower format.
  tiny,        ///< Products and sums around the least normal f32.
  subnormal,   ///< Subnormal left operands.
  huge,        ///< Some sums overflow.
  cancelling,  ///< A trial makes the second half of K undo the first, which leaves rounding errors or zeros.
  zeros,       ///< Mostly zeros of both signs.
  special,     ///< A few infinities, and NaNs of every kind.
};
inline constexpr std::array all_values{Values::ordinary,   Values::wide,      Values::ties,
                                       Values::tiny,       Values::subnormal, Values::huge,
                                       Values::cancelling, Values::zeros,     Values::special};

std::string_view name_of(Values values);

/// SplitMix64.
std::uint64_t mix(std::uint64_t x);

struct ValueRecipe {
  Values values = Values::ordinary;
  bool half_range = false;     ///< The values will be stored as f16, or rounded to it.
  bool left = false;           ///< It is the left operand.
  std::int64_t summands = 16;  ///< How many elements meet in one output.
  std::uint64_t seed = 0;
};

/// An element's value depends on the recipe and its indices alone, so not on the strides.
void fill(GuardedTensor& tensor, const ValueRecipe& recipe);

}  // namespace samebit::test
