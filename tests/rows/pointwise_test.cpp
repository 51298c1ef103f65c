#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>
#include <vector>

#include "base/hash.hpp"
#include "contract/pointwise_formulas.hpp"
#include "rows/row_case.hpp"

namespace samebit::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();
constexpr float least_normal = std::numeric_limits<float>::min();

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double exact_silu_slope(double x) { return logistic(x) * (1 + x * logistic(-x)); }

double exact_gelu_slope(double x) {
  return std::erfc(-x / std::numbers::sqrt2) / 2 + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
}

double exact_gelu_tanh_slope(double x) {
  const double scale = std::sqrt(8 / std::numbers::pi), inner = scale * x * (1 + 0.044715 * x * x);
  return logistic(inner) * (1 + scale * x * (1 + 3 * 0.044715 * x * x) * logistic(-inner));
}

struct Known {
  Function function;
  double (*exact)(double);
  double worst_ulps;  ///< As docs/row-ops.md gives it.
  float worst_argument;
  std::string_view hash;

  [[nodiscard]] bool is_slope() const { return function >= Function::silu_slope; }
};

// clang-format off
const std::array<Known, function_count> functions{{
  {Function::exp, [](double x) { return std::exp(x); }, 2.2, 0x1.57ac4p+2F, "480b64b539700aff"},
  {Function::expm1, [](double x) { return std::expm1(x); }, 1.45, 0x1.102486p+4F, "209c550d4fcdf533"},
  {Function::log, [](double x) { return std::log(x); }, 0.87, 0x1.658e62p-1F, "10c2c8561f04aa6a"},
  {Function::log1p, [](double x) { return std::log1p(x); }, 0.88, -0x1.0003c2p-25F, "dc1d92103073fca1"},
  {Function::sigmoid, logistic, 4.01, -0x1.f2575cp+0F, "979349c288ac0356"},
  {Function::tanh, [](double x) { return std::tanh(x); }, 1.9, 0x1.403d3cp-1F, "24147e2bc12d968e"},
  {Function::erf, [](double x) { return std::erf(x); }, 0.99, 0x1.053634p+0F, "f7198e949595faed"},
  {Function::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 1, 0x1.00ee64p+0F, "0401b67465e14a85"},
  {Function::sin, [](double x) { return std::sin(x); }, 2.23, 0x1.87ff9ap+21F, "2452e9b6337d4034"},
  {Function::cos, [](double x) { return std::cos(x); }, 2.32, 0x1.c46d58p+21F, "1bb80cea1081f256"},
  {Function::silu, [](double x) { return x * logistic(x); }, 5.06, -0x1.b34e5cp+2F, "ef7d740c5ff4d66e"},
  {Function::silu_slope, exact_silu_slope, 1.1, 0x1.a5b6e8p-4F, "9c2d87128f12a474"},
  {Function::gelu_slope, exact_gelu_slope, 1.1, 0x1.1dbebcp-4F, "6d138ac7d857f2d4"},
  {Function::gelu_tanh_slope, exact_gelu_tanh_slope, 1.16, 0x1.6d1c1p+0F, "7471d1400e723a67"}}};
// clang-format on

float value_at(Function function, float x) {
  return finished(scalar::pointwise_formulas.at(static_cast<std::size_t>(function))(x)).value;
}

/// In units of the last place of the exact result. A slope crosses zero, so its unit is at least that of 1.
double error_at(const Known& known, float x) {
  const double argument = std::abs(x) < least_normal ? std::copysign(0.0F, x) : x;
  const double exact = known.exact(known.is_slope() ? std::clamp(argument, -1e30, 1e30) : argument);
  const double found = value_at(known.function, x);
  if (std::isnan(exact) || std::isnan(found)) return std::isnan(exact) == std::isnan(found) ? 0 : infinity;
  if (std::isinf(static_cast<float>(exact))) return found == static_cast<float>(exact) ? 0 : infinity;
  // silu is zero as soon as its sigmoid is flushed.
  if (found == 0 && std::abs(exact) < least_normal * (known.function == Function::silu ? 88 : 1)) return 0;
  return std::abs(found - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), known.is_slope() ? 0 : -126) - 23);
}

/// Over all arguments in steps, and over every one of the `near` around the worst.
void expect_documented_errors(std::uint64_t step, std::uint32_t near) {
  const IeeeEnvironment environment;
  for (const Known& known : functions) {
    double worst = 0;
    float worst_at = 0;
    const auto probe = [&](float x) {
      if (const double error = error_at(known, x); error > worst) worst = error, worst_at = x;
    };
    for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += step) probe(float_of(bits));
    for (std::uint32_t bits = 0; bits < near; ++bits) probe(float_of(bits_of(known.worst_argument) ^ bits));
    // Where a formula changes course, the ends of exp, and angles very near a multiple of pi / 2.
    for (const float edge :
         {least_normal, 0x1p-24F, 1.0F, 16.0F, 32.0F, 64.0F, 87.33655F, 88.0F, 88.72284F, 89.0F, 128.0F,
          scalar::max_angle, 0x1p24F, 0x1.628d4cp+40F, 0x1.f37c8ap+95F, 0x1p126F, 0x1.fffffep127F}) {
      for (const float x : {std::nextafter(edge, 0.0F), edge, std::nextafter(edge, infinity)}) probe(x), probe(-x);
    }
    for (const float x : {0.0F, -0.0F, nan, -nan}) probe(x);
    EXPECT_LE(worst, known.worst_ulps) << fmt::format("{} at {:a}", name_of(known.function), worst_at);
    EXPECT_GT(worst, known.worst_ulps - 0.02) << name_of(known.function);
  }
}

TEST(Pointwise, ErrorsAreAsDocumented) { expect_documented_errors(100003, 1 << 8); }
TEST(SlowPointwise, ErrorsAreAsDocumented) { expect_documented_errors(4001, 1 << 20); }

TEST(Pointwise, ASmallSlopeKeepsItsDigits) {
  for (const auto& [function, tolerance] :
       {std::pair{Function::silu_slope, 5e-7}, {Function::gelu_slope, 5e-7}, {Function::gelu_tanh_slope, 2e-5}}) {
    for (std::uint32_t bits = bits_of(-2.0F); bits < bits_of(-100.0F); bits += 4001) {
      const double exact = functions.at(static_cast<std::size_t>(function)).exact(float_of(bits));
      if (exact > -0x1p-118) break;
      ASSERT_NEAR(value_at(function, float_of(bits)) / exact, 1, tolerance) << name_of(function) << float_of(bits);
    }
  }
}

TEST(Pointwise, SimpleValuesAreExact) {
  using enum Function;
  for (const Function function : {expm1, log1p, tanh, sin}) {
    for (const float x : {0.0F, 0x1p-100F, -0x1p-100F}) {
      EXPECT_EQ(value_at(function, x), x) << name_of(function);
    }
  }
  EXPECT_EQ(value_at(exp, 0), 1);
  EXPECT_EQ(value_at(cos, 0), 1);
  EXPECT_EQ(value_at(log, 1), 0);
  for (const Function function : {sigmoid, silu_slope, gelu_slope, gelu_tanh_slope}) {
    EXPECT_EQ(value_at(function, 0), 0.5F) << name_of(function);
    for (const float far : {200.0F, 1e30F, infinity}) {
      EXPECT_EQ(value_at(function, far), 1) << name_of(function);
      EXPECT_EQ(value_at(function, -far), 0) << name_of(function);
    }
  }
}

TEST(Pointwise, SharesItsBitsWithTheOtherOps) {
  const auto same = [](float ours, const scalar::Real& theirs) {
    return encode(DType::f32, ours) == encode(DType::f32, finished(theirs).value);
  };
  for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += 100003) {
    const float x = float_of(bits);
    ASSERT_TRUE(same(value_at(Function::silu, x), scalar::silu_mul_element(DType::f32, x, 1.0F))) << x;
    ASSERT_TRUE(x > 88 || same(value_at(Function::exp, x), scalar::exp_without_overflow(x))) << x;
    if (std::abs(x) > scalar::max_angle) continue;
    ASSERT_TRUE(same(value_at(Function::sin, x), scalar::sin(x)) && same(value_at(Function::cos, x), scalar::cos(x)))
        << x;
  }
}

// e^12 is beyond f16, and the product is not.
TEST(Pointwise, NothingIsRoundedBeforeTheProduct) {
  const RowCase trial({.op = RowOp::pointwise, .dtype = DType::f16, .types = {{RowSlot::out, DType::f32}}});
  trial.set(RowSlot::x, 12, 0);
  trial.set(RowSlot::factor, 0.125F, 0);
  reference_row_op(trial.call);
  EXPECT_EQ(trial.get(RowSlot::out, 0), value_at(Function::exp, 12) / 8);
}

TEST(Pointwise, BitsAreTheGoldenOnes) {
  for (const Known& known : functions) {
    std::vector<std::uint32_t> results;
    for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += 100003) {
      results.push_back(encode(DType::f32, value_at(known.function, float_of(bits))));
    }
    EXPECT_EQ(sha256(std::as_bytes(std::span(results))).substr(0, 16), known.hash) << name_of(known.function);
  }
}

}  // namespace
}  // namespace samebit::test
