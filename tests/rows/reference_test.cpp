#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/hash.hpp"
#include "rows/row_case.hpp"
#include "samebit/error.hpp"

namespace samebit::test {
namespace {

using enum RowOp;
using enum RowSlot;
using testing::HasSubstr;
using Doubles = std::vector<double>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

/// Of the first row, in float64 and by the textbook.
Doubles exact_results(const RowCase& trial) {
  const RowCall& call = trial.call;
  const auto cols = static_cast<int>(call.extents[RowAxis::cols]);
  Doubles row(cols);
  for (int col = 0; col < cols; ++col)
    row[col] = trial.get(x, 0, col) + (call.has(residual) ? trial.get(residual, 0, col) : 0);
  const auto total = [&](const std::function<double(double)>& term) {
    return std::accumulate(row.begin(), row.end(), 0.0,
                           [&](double so_far, double value) { return so_far + term(value); });
  };
  const double average = total([](double value) { return value; }) / cols;
  const double centre = call.op == layer_norm ? average : 0;
  const double spread =
      std::sqrt(total([&](double value) { return (value - centre) * (value - centre); }) / cols + 1e-5);
  const double log_sum = std::log(total([](double value) { return std::exp(value); }));
  if (call.op == sum || call.op == mean) return {call.op == sum ? average * cols : average};
  if (call.op == log_prob) return {row.at(static_cast<int>(trial.get(tokens, 0))) - log_sum};
  Doubles results;
  for (int col = 0; col < cols; ++col) {
    const double value = row[col];
    const double inner = std::sqrt(2 / std::numbers::pi) * (value + 0.044715 * value * value * value);
    const double gate = call.settings[RowSetting::tanh] != 0 ? std::tanh(inner) : std::erf(value / std::numbers::sqrt2);
    const double shift = call.has(bias) ? trial.get(bias, col) : 0;
    if (call.has(weight)) results.push_back((value - centre) / spread * trial.get(weight, col) + shift);
    if (call.op == softmax) results.push_back(std::exp(value - log_sum));
    if (call.op == log_softmax) results.push_back(value - log_sum);
    if (call.op == silu_mul) results.push_back(value / (1 + std::exp(-value)) * trial.get(up, 0, col));
    if (call.op == gelu) results.push_back(value * (1 + gate) / 2);
  }
  return results;
}

TEST(RowReference, IsCloseToFloat64) {
  for (const RowOp op : {rms_norm, layer_norm, softmax, log_softmax, log_prob, sum, mean, silu_mul, gelu}) {
    for (const std::int64_t cols : {5, 1000, 70001}) {
      const RowCase trial(
          {.op = op, .cols = cols, .dtype = DType::f32, .settings = {{RowSetting::tanh, cols == 1000}}});
      if (op == log_prob) trial.set(tokens, 3, 0);
      for (int col = 0; (op == sum || op == mean) && col < cols; ++col) trial.set(x, trial.get(x, 0, col) + 2, 0, col);
      reference_row_op(trial.call);
      const Doubles exact = exact_results(trial);
      const double scale = std::abs(std::ranges::max(exact, {}, [](double value) { return std::abs(value); }));
      for (int col = 0; col < std::ssize(exact); ++col) {
        ASSERT_NEAR(trial.get(out, 0, col), exact[col], 4e-7 * scale) << info_of(op).name << " of " << cols;
      }
    }
  }
}

TEST(RowReference, RopeTurnsEachPairByItsAngle) {
  constexpr int pairs = 6, cols = 15, table_rows = 50;
  const RowCase tables(
      {.op = rope_tables, .table_rows = table_rows, .pairs = pairs, .dtype = DType::f32, .with_optional = false});
  reference_row_op(tables.call);
  for (const int interleaved : {0, 1}) {
    RowCase trial({.op = rope,
                   .rows = 3,
                   .cols = cols,
                   .heads = 2,
                   .table_rows = table_rows,
                   .pairs = pairs,
                   .dtype = DType::f32,
                   .settings = {{RowSetting::interleaved, interleaved}}});
    for (const RowSlot table : {cos, sin}) trial.call.tensors[table] = tables.call[table];
    const std::array<float, 3> asked{17, -5, 1000}, clamped{17, 0, table_rows - 1};
    for (int row = 0; row < 3; ++row) trial.set(positions, asked[row], row);
    reference_row_op(trial.call);
    for (int row = 0; row < 3; ++row) {
      for (int pair = 0; pair < pairs; ++pair) {
        const int i = interleaved != 0 ? 2 * pair : pair, j = i + (interleaved != 0 ? 1 : pairs);
        const double angle = clamped[row] * std::pow(10000.0, -pair / double{pairs});
        const double first = trial.get(x, row, 1, i), second = trial.get(x, row, 1, j);
        EXPECT_NEAR(trial.get(out, row, 1, i), first * std::cos(angle) - second * std::sin(angle), 1e-5);
        EXPECT_NEAR(trial.get(out, row, 1, j), second * std::cos(angle) + first * std::sin(angle), 1e-5);
      }
      for (int col = 2 * pairs; col < cols; ++col) EXPECT_EQ(trial.get(out, row, 1, col), trial.get(x, row, 1, col));
    }
  }
}

TEST(RowReference, TrailingPaddingChangesNothing) {
  for (const RowOp op : {softmax, log_softmax, sum, sample}) {
    for (const std::int64_t cols : {1, 100, 1025, 33000}) {
      RowCase trial({.op = op,
                     .cols = 40000,
                     .dtype = DType::f32,
                     .with_optional = false,
                     .settings = {{RowSetting::top_k, 200}, {RowSetting::top_p, 0.95}}});
      for (std::int64_t col = cols; col < 40000; ++col) trial.set(x, op == sum ? -0.0F : -infinity, 0, col);
      reference_row_op(trial.call);
      const std::vector<std::byte> padded = trial.by_reference();
      trial.call.extents[RowAxis::cols] = cols;
      EXPECT_EQ(trial.difference(trial.by_reference(), padded), "") << info_of(op).name << " of " << cols;
    }
  }
}

TEST(RowReference, SoftmaxIsNaNWhereItIsUndefined) {
  const std::vector<std::array<float, 2>> rows{
      {1, nan}, {1, infinity}, {-infinity, -infinity}, {-3e38F, -3e38F}, {3e38F, -3e38F}};
  const RowCase trial({.op = softmax, .rows = 5, .cols = 2, .dtype = DType::f32});
  for (int index = 0; index < 10; ++index) trial.set(x, rows[index / 2][index % 2], index / 2, index % 2);
  reference_row_op(trial.call);
  for (int row = 0; row < 3; ++row) EXPECT_EQ(bits_of(trial.get(out, row, 0)), 0x7FFFFFFF);
  EXPECT_EQ(trial.get(out, 3, 0), 0.5F);
  EXPECT_EQ(trial.get(out, 4, 0), 1.0F);
}

/// How often each token is drawn, over many positions or many seeds.
Doubles frequencies_of(const std::vector<float>& logits, std::map<RowSetting, double> settings,
                       RowSlot varied = positions) {
  constexpr int draws = 10000;
  const auto cols = std::ssize(logits);
  const RowCase trial({.op = sample,
                       .rows = draws,
                       .cols = cols,
                       .dtype = DType::f32,
                       .with_optional = false,
                       .settings = std::move(settings)});
  for (int row = 0; row < draws; ++row) {
    for (int col = 0; col < cols; ++col) trial.set(x, logits[col], row, col);
    for (const RowSlot slot : {seeds, positions}) trial.set(slot, slot == varied ? row : 7, row);
  }
  reference_row_op(trial.call);
  Doubles shares(cols);
  for (int row = 0; row < draws; ++row) shares.at(static_cast<int>(trial.get(out, row))) += 1.0 / draws;
  return shares;
}

/// Within four standard deviations, so a token of weight 0 never comes.
void expect_shares(const Doubles& found, const Doubles& weights) {
  for (std::size_t token = 0; token < weights.size(); ++token) {
    const double share = weights[token] / std::reduce(weights.begin(), weights.end());
    EXPECT_NEAR(found[token], share, 4 * std::sqrt(share * (1 - share) / 10000) + 1e-9) << "token " << token;
  }
}

TEST(Sample, FollowsTheFilteredDistribution) {
  using enum RowSetting;
  const std::vector logits{std::log(2.0F), nan, std::log(8.0F), 0.0F, -infinity, std::log(4.0F), std::log(2.0F)};
  expect_shares(frequencies_of(logits, {}), {2, 0, 8, 1, 0, 4, 2});
  expect_shares(frequencies_of(logits, {}, seeds), {2, 0, 8, 1, 0, 4, 2});
  expect_shares(frequencies_of(logits, {{temperature, 0.5}}), {4, 0, 64, 1, 0, 16, 4});
  expect_shares(frequencies_of(logits, {{top_k, 2}}), {0, 0, 8, 0, 0, 4, 0});
  expect_shares(frequencies_of(logits, {{top_k, 3}}), {2, 0, 8, 0, 0, 4, 2});
  expect_shares(frequencies_of(logits, {{top_p, 0.6}}), {0, 0, 8, 0, 0, 4, 0});
  expect_shares(frequencies_of(logits, {{top_p, 0.6}, {top_k, 2}}), {0, 0, 1, 0, 0, 0, 0});
  expect_shares(frequencies_of(logits, {{top_p, 0}}), {0, 0, 1, 0, 0, 0, 0});
}

TEST(Sample, GreedyTakesTheFirstLargest) {
  expect_shares(frequencies_of({nan, -0.0F, 0.0F, -1}, {{RowSetting::temperature, 0}}), {0, 1, 0, 0});
  expect_shares(frequencies_of({1, infinity, infinity}, {}), {0, 1, 0});
  expect_shares(frequencies_of({nan, -infinity}, {}), {1, 0});
}

TEST(RowReference, BitsAreTheGoldenOnes) {
  const std::array<std::string_view, row_op_count> golden{
      "9691011bd085dcb5", "82d5afb4850416fa", "91dc3ad94c1ed8d0", "cc805c1c017d9252", "8f795986c2cae492",
      "29c7ea572c3b3924", "130fe4bb776e6411", "77b226544ddce7f3", "9d0ce043e8361b03", "25977c2edc044e84",
      "608c778606c14716", "cc2d089fde47f78b", "36ce99415ea65a98"};
  for (const RowOpInfo& info : all_row_ops()) {
    std::vector<std::byte> memories;
    for (const RowValues values : {RowValues::ordinary, RowValues::wide, RowValues::coarse, RowValues::special}) {
      for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
        const bool is_long = info.reduces && dtype == DType::f32 && values == RowValues::ordinary;
        const double flag = dtype == DType::f32 && values != RowValues::wide ? 1 : 0;
        const RowCase trial({.op = info.op,
                             .rows = is_long ? 2 : 12,
                             .cols = is_long ? 35000 : 300,
                             .table_rows = 40,
                             .pairs = 24,
                             .dtype = dtype,
                             .values = values,
                             .with_optional = values != RowValues::coarse,
                             .settings = {{RowSetting::tanh, flag}, {RowSetting::interleaved, flag}}});
        for (const std::byte byte : trial.by_reference()) memories.push_back(byte);
      }
    }
    EXPECT_EQ(sha256(memories).substr(0, 16), golden.at(static_cast<int>(info.op))) << info.name;
  }
}

TEST(RowCalls, ErrorsNameTheCause) {
  const auto error_after = [](RowOp op, const std::function<void(RowCall&)>& change) -> std::string {
    RowCase trial({.op = op, .cols = 8, .pairs = 4});
    change(trial.call);
    try {
      check_row_call(trial.call);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_THAT(error_after(silu_mul, [](RowCall& call) { call.tensors[up].reset(); }), HasSubstr("up is missing"));
  EXPECT_THAT(error_after(rms_norm, [](RowCall& call) { call.tensors[residual].reset(); }),
              HasSubstr("needs a residual"));
  EXPECT_THAT(error_after(rms_norm, [](RowCall& call) { call.tensors[residual] = RowView{}; }), HasSubstr("type of x"));
  EXPECT_THAT(error_after(log_prob, [](RowCall& call) { call.tensors[tokens] = RowView{}; }), HasSubstr("i32 or i64"));
  EXPECT_THAT(error_after(layer_norm, [](RowCall& call) { call.settings[RowSetting::eps] = nan; }),
              HasSubstr("eps is nan"));
  EXPECT_THAT(error_after(rope, [](RowCall& call) { call.extents[RowAxis::pairs] = 5; }), HasSubstr("takes 1 to 4"));
  EXPECT_THAT(error_after(sample, [](RowCall& call) { call.tensors[seeds].reset(); }), HasSubstr("needs seeds"));
  EXPECT_THAT(error_after(sample, [](RowCall& call) { call.extents[RowAxis::cols] = 0; }), HasSubstr("0 logits"));
}

}  // namespace
}  // namespace samebit::test
