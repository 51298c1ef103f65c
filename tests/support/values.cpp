#include "support/values.hpp"

namespace samebit::test {
namespace {

/// A random sign, the fraction bits of `mask` and an exponent from `least` to `most`.
float draw(std::uint64_t random, int least, int most, std::uint32_t mask = 0x7FFFFF) {
  const int exponent = least + static_cast<int>((random >> 32) % (most - least + 1));
  const float significand = float_of((static_cast<std::uint32_t>(random) & (0x80000000 | mask)) | 0x3F800000);
  return static_cast<float>(significand * std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52));
}

float value_of(const ValueRecipe& recipe, std::uint64_t random) {
  const bool half = recipe.half_range;
  const std::uint64_t choice = mix(random);
  switch (recipe.values) {
    case Values::wide:
      return half ? draw(random, -14, 5) : draw(random, -30, 30);
    case Values::ties:
      return choice % 2 == 0 ? float_of(bits_of(draw(random, -2, 1, 0x7F0000)) | 0x8000)
                             : float_of(bits_of(draw(random, -2, 1, 0x7FE000)) | 0x1000);
    case Values::tiny:
      return half ? draw(random, -16, -10) : draw(random, -72, -64);
    case Values::subnormal:
      if (!recipe.left) return draw(random, -2, 6);
      return half ? draw(random, -25, -14) : draw(random, -135, -126);
    case Values::huge:
      return half ? draw(random, 4, 15) : draw(random, 58, 62);
    case Values::cancelling:
      return draw(random, -3, 3);
    case Values::zeros:
      return draw(random, -2, 1) * (choice % 16 == 0 ? 1.0F : 0.0F);
    case Values::special:
      return draw(random, -2, 1) * (choice % 8 == 0 ? 0.0F : 1.0F);
    case Values::ordinary:
      break;
  }
  return draw(random, -3, 0);
}

// A signalling NaN with its lowest bit alone set becomes infinity if it is truncated instead of rounded.
std::uint32_t not_finite(DType dtype, std::uint64_t random) {
  const std::uint32_t infinity = encode(dtype, float_of(0x7F800000));
  const std::uint32_t sign = encode(dtype, -0.0F);
  const std::array kinds{infinity, infinity, infinity, infinity | 1, sign - 1};
  return kinds.at(random % kinds.size()) | ((random >> 32) % 2 == 0 ? sign : 0);
}

}  // namespace

std::uint64_t mix(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

std::string_view name_of(Values values) {
  static constexpr std::array<std::string_view, all_values.size()> names{
      "ordinary", "wide", "ties", "tiny", "subnormal", "huge", "cancelling", "zeros", "special"};
  return names.at(static_cast<std::size_t>(values));
}

void fill(GuardedTensor& tensor, const ValueRecipe& recipe) {
  for (std::int64_t matrix = 0; matrix < tensor.matrices(); ++matrix) {
    for (std::int64_t row = 0; row < tensor.rows(); ++row) {
      const std::uint64_t line = mix(mix(mix(recipe.seed) + matrix) + row);
      for (std::int64_t col = 0; col < tensor.cols(); ++col) {
        const std::uint64_t random = mix(line + col);
        // Rare enough to leave most outputs finite.
        const bool rare = recipe.values == Values::special && mix(~random) % (4 * recipe.summands + 1) == 0;
        tensor.set(matrix, row, col,
                   rare ? not_finite(tensor.dtype(), random) : encode(tensor.dtype(), value_of(recipe, random)));
      }
    }
  }
}

}  // namespace samebit::test
