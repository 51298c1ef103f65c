#include "support/weights.hpp"

#include <cmath>
#include <limits>
#include <random>

#include "contract/packed_blocks.hpp"

namespace samebit::test {
namespace {

/// What a block's ordinary scale and offset are multiplied by.
float factor_of(Values values, bool has_f32_scales, std::int64_t blocks_in_row, std::uint32_t random) {
  const auto power = [&](int least, int most) {
    return std::ldexp(1.0F, least + static_cast<int>(random % (most - least + 1)));
  };
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr std::array special{infinity, -infinity, std::numeric_limits<float>::quiet_NaN()};
  switch (values) {
    case Values::wide:
      return has_f32_scales ? power(-30, 12) : power(-12, 12);
    case Values::tiny:
      return has_f32_scales ? power(-66, -58) : power(-16, -8);
    case Values::subnormal:
      return has_f32_scales ? power(-128, -114) : power(-18, -6);
    case Values::huge:
      return has_f32_scales ? power(58, 64) : power(8, 16);
    case Values::zeros:
      return random % 4 == 0 ? 1 : 0;
    case Values::special:
      // Rare enough to leave most outputs finite.
      return random % (4 * blocks_in_row) == 0 ? special.at(random / 4096 % 3) : (random % 7 == 0 ? 0.0F : 1.0F);
    default:
      return 1;
  }
}

}  // namespace

QuantizedWeight weights_with(Values values, WeightFormat format, std::int64_t n, std::int64_t k) {
  const IeeeEnvironment environment;
  QuantizedWeight weights = random_blocks(format, n, k, 2);
  const std::int64_t blocks = k / block_format(format).weights;
  std::mt19937 random(3);
  for (std::int64_t block = 0; block < n * blocks && values != Values::ordinary; ++block) {
    multiply_block(weights, block, factor_of(values, format == WeightFormat::int8, blocks, random()));
    if (values == Values::cancelling && block % blocks < blocks / 2)
      negate_block_into(weights, block, block + blocks / 2);
  }
  return weights;
}

std::int64_t mirrored_depth(const QuantizedWeight& weights) {
  const std::int64_t block = block_format(weights.format).weights;
  return weights.k / block / 2 * block;
}

}  // namespace samebit::test
