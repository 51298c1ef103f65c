#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "base/hash.hpp"
#include "contract/int_dot.hpp"
#include "contract/row_formulas.hpp"

namespace samebit::test {
namespace {

using scalar::Real;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();
constexpr float least_normal = std::numeric_limits<float>::min();

struct Function {
  std::string_view name;
  Real (*portable)(const Real&);
  double (*exact)(double);
  double worst_ulps;  ///< As docs/row-ops.md gives it.
  float worst_argument;
  float least, greatest;
  std::string_view hash;
};

// clang-format off
const std::array<Function, 9> functions{{
  {"exp2", scalar::exp2, [](double x) { return std::exp2(x); }, 1.95, -0x1.e39d6ap-3F,
   -infinity, infinity, "2d7300697f561dd9"},
  {"exp", scalar::exp_without_overflow, [](double x) { return std::exp(x); }, 2.2, 0x1.57ac4p+2F,
   -infinity, 88, "5c360e806a93e8d6"},
  {"log2", scalar::log2, [](double x) { return std::log2(x); }, 1.06, 0x1.69f26p+0F,
   -infinity, infinity, "c9df4c3fb9652c16"},
  {"reciprocal", scalar::reciprocal, [](double x) { return 1 / x; }, 0.78, 0x1.000e16p+0F,
   -infinity, infinity, "5c6c8fff51880da3"},
  {"inverse_sqrt", scalar::inverse_sqrt, [](double x) { return 1 / std::sqrt(x); }, 1, 0x1.00ee64p+0F,
   -infinity, infinity, "80587b4a6f0d69ca"},
  {"sin", scalar::sin, [](double x) { return std::sin(x); }, 2.23, 0x1.87ff9ap+21F,
   -scalar::max_angle, scalar::max_angle, "c3e0d07fa6bc0f8d"},
  {"cos", scalar::cos, [](double x) { return std::cos(x); }, 2.32, 0x1.c46d58p+21F,
   -scalar::max_angle, scalar::max_angle, "9a84b358b06086a8"},
  {"tanh", scalar::tanh, [](double x) { return std::tanh(x); }, 1.9, 0x1.403d3cp-1F,
   -infinity, infinity, "aaff317e87a2c89b"},
  {"erf", scalar::erf, [](double x) { return std::erf(x); }, 0.99, 0x1.053634p+0F,
   -infinity, infinity, "94722c469fde082e"}}};
// clang-format on

/// In units of the last place of the exact result. One that may be flushed counts from zero too.
double error_at(const Function& function, float x) {
  const double exact = function.exact(std::abs(x) < least_normal ? std::copysign(0.0F, x) : x);
  const double found = function.portable(x).value;
  if (std::isnan(exact) || std::isnan(found)) return std::isnan(exact) == std::isnan(found) ? 0 : infinity;
  if (std::isinf(static_cast<float>(exact))) return found == static_cast<float>(exact) ? 0 : infinity;
  const double rounded =
      found == 0 && exact != 0 ? std::copysign(std::min<double>(std::abs(exact), least_normal), exact) : found;
  return std::abs(rounded - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

/// Over all arguments in steps, and over every one of the `near` around the worst.
void expect_documented_errors(std::uint64_t step, std::uint32_t near) {
  const IeeeEnvironment environment;
  for (const Function& function : functions) {
    double worst = 0;
    float worst_at = 0;
    const auto probe = [&](float x) {
      const double error = x < function.least || x > function.greatest ? 0 : error_at(function, x);
      if (error > worst) worst = error, worst_at = x;
    };
    for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += step) probe(float_of(bits));
    for (std::uint32_t bits = 0; bits < near; ++bits) probe(float_of(bits_of(function.worst_argument) ^ bits));
    for (const float x :
         {0.0F, 1e-40F, least_normal, 1.0F, 88.0F, 126.0F, 127.9999F, 128.0F, 0x1p126F, 3.4e38F, infinity, nan}) {
      probe(x);
      probe(-x);
    }
    EXPECT_LE(worst, function.worst_ulps) << fmt::format("{} at {:a}", function.name, worst_at);
    EXPECT_GT(worst, function.worst_ulps - 0.02) << function.name;
  }
}

TEST(Elementary, ErrorsAreAsDocumented) { expect_documented_errors(20011, 1 << 10); }
TEST(SlowElementary, ErrorsAreAsDocumented) { expect_documented_errors(1009, 1 << 23); }

TEST(Elementary, BitsAreTheGoldenOnes) {
  for (const Function& function : functions) {
    std::vector<std::uint32_t> results;
    for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += 100003) {
      const float x = float_of(bits);
      if (x >= function.least && x <= function.greatest)
        results.push_back(encode(DType::f32, function.portable(x).value));
    }
    EXPECT_EQ(sha256(std::as_bytes(std::span(results))).substr(0, 16), function.hash) << function.name;
  }
}

TEST(Elementary, PowersOfTwoAreExact) {
  for (int power = -126; power <= 126; ++power) {
    const float x = std::ldexp(1.0F, power);
    EXPECT_EQ(scalar::exp2(static_cast<float>(power)).value, x);
    EXPECT_EQ(scalar::log2(x).value, power);
    EXPECT_EQ(scalar::reciprocal(-x).value, -1 / x);
    if (power % 2 == 0) {
      EXPECT_EQ(scalar::inverse_sqrt(x).value, std::ldexp(1.0F, -power / 2));
    }
  }
}

TEST(Elementary, AnAngleOutOfRangeGivesNaN) {
  for (const float x : {std::nextafter(scalar::max_angle, infinity), -1e30F, infinity}) {
    EXPECT_TRUE(std::isnan(scalar::sin(x).value) && std::isnan(scalar::cos(x).value)) << x;
  }
}

TEST(Elementary, TheMeanOfEqualValuesIsThatValue) {
  for (int count = 1; count < 100000; ++count) {
    for (const float x : {1.0F, -3.0F, 0.109375F}) ASSERT_EQ(scalar::mean_of(x * count, count).value, x) << count;
  }
}

TEST(Elementary, ThreefryGivesItsPublishedAnswers) {
  const auto words = [](std::uint32_t low, std::uint32_t high) {
    return scalar::WordPair{static_cast<std::int32_t>(low), static_cast<std::int32_t>(high)};
  };
  const auto text = [](const scalar::WordPair& pair) {
    return fmt::format("{:08x} {:08x}", static_cast<std::uint32_t>(pair.low.value),
                       static_cast<std::uint32_t>(pair.high.value));
  };
  EXPECT_EQ(text(threefry(words(0, 0), words(0, 0))), "6b200159 99ba4efe");
  EXPECT_EQ(text(threefry(words(~0U, ~0U), words(~0U, ~0U))), "1cb996fc bb002be7");
  EXPECT_EQ(text(threefry(words(0x13198a2e, 0x03707344), words(0x243f6a88, 0x85a308d3))), "c4923a9c 483df7a0");
}

TEST(Elementary, ABlocksLargestActivationHasCode127) {
  for (std::uint32_t top = bits_of(0x1p-100F); top < bits_of(infinity); top += 10007) {
    const Real step = scalar::activation_step(static_cast<std::int32_t>(top));
    ASSERT_EQ(activation_code(float_of(top), step).value, 127);
    ASSERT_EQ(activation_code(-float_of(top), step).value, -127);
  }
  for (const float top : {0.0F, 0x1p-101F, infinity, nan}) {
    const Real step = scalar::activation_step(scalar::magnitude_of(top));
    EXPECT_EQ(encode(DType::f32, step.value), top < 1 ? 0 : 0x7FFFFFFF);
    EXPECT_EQ(activation_code(top, step).value, 0);
  }
}

}  // namespace
}  // namespace samebit::test
