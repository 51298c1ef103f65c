#include "backends/cpu/attention.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>
#include <set>

#include "backends/cpu/attention_schedule.hpp"
#include "cpu/any_call.hpp"
#include "support/errors.hpp"

namespace samebit::cpu {
namespace {

using cases::AttentionInputs;
using cases::AttentionRecipe;
using cases::Role;

void reference(const AttentionCall& call) { reference_attention(call); }

template <class Items>
auto one_of(const Items& items) {
  return items.at(pick(0, static_cast<int>(items.size()) - 1));
}

// Lengths and offsets matter most beside the ends of blocks and segments.
int any_length(int greatest) {
  const int edge = one_in(2) ? attention_block * pick(0, 2) : attention_segment * pick(1, 3);
  return std::clamp(one_in(2) ? edge + pick(-2, 2) : pick(0, greatest), 0, greatest);
}

void pick_values(AttentionRecipe& recipe) {
  const int reach = recipe.dtype == DType::f16 ? 14 : 62;
  const int exponent = one_in(4) ? pick(-reach, reach) : 0;
  if (one_in(3)) {
    recipe.q = any_values(exponent);
    recipe.k = any_values(one_in(2) ? -exponent : exponent);
    // More would leave nothing but NaNs.
    recipe.k.non_finite_per_1024 = 0;
  }
  if (one_in(2)) recipe.v = any_values(one_in(2) ? pick(-2 * reach - 10, 2 * reach) : 0);
  recipe.scale = std::ldexp(static_cast<float>(pick(64, 127)), one_in(6) ? pick(-66, 53) : pick(-13, -5));
}

// The reference takes about as long for each of the `pairs` of a row and a key.
AttentionRecipe any_attention(int pairs) {
  AttentionRecipe recipe{.kv_heads = pick(1, 2), .head_size = one_of(attention_head_sizes)};
  recipe.heads = recipe.kv_heads * (one_in(8) ? pick(1, 55) : pick(1, 5));
  recipe.arithmetic = one_in(3) ? Arithmetic{} : one_of(cases::all_arithmetic());
  const bool is_rounded = recipe.arithmetic.operands == Format::f32 || one_in(5);
  recipe.dtype = is_rounded ? static_cast<DType>(pick(0, 2)) : storage_of(recipe.arithmetic.operands);
  recipe.is_ragged = one_in(3);
  const int batch = one_in(2) ? 1 : pick(1, 3);
  const int budget = pairs * 64 / (recipe.head_size * recipe.heads * batch);
  const int queries = one_in(2) ? pick(1, 3) : pick(1, 1 + static_cast<int>(std::sqrt(budget)));
  const int longest = std::min(budget / queries + 1, 3 * attention_segment + 9);
  if (one_in(3)) recipe.back = any_length(longest);
  if (one_in(3)) recipe.ahead = one_in(2) ? unlimited_reach : any_length(longest);
  for (int text = 0; text < batch; ++text) {
    const int cropped = one_in(3) ? any_length(2 * attention_segment) : 0;
    recipe.sequences.push_back({.tokens = cropped + any_length(longest),
                                .queries = recipe.is_ragged && one_in(2) ? pick(0, queries) : queries,
                                .start = cropped == 0 && one_in(2) ? pick(0, 70) : -cropped,
                                .text = pick(0, 1 << 20)});
  }
  if (one_in(2)) recipe.page_size = one_in(2) ? 16 : pick(1, 100);
  recipe.has_lse = !one_in(4);
  recipe.layout = one_in(2) ? pick(1, 1 << 30) : 0;
  pick_values(recipe);
  return recipe;
}

// One stray value in a late token, which some queries see and others do not.
void plant_non_finite(AttentionInputs& inputs, const AttentionRecipe& recipe) {
  const cases::SequenceRecipe& sequence = recipe.sequences.front();
  const int position = sequence.tokens - 1 - pick(0, sequence.queries);
  if (position < std::max(-sequence.start, 0)) return;
  inputs.set(one_in(2) ? Role::k : Role::v, {0, position, 0}, pick(0, 63),
             one_of(std::array{INFINITY, -INFINITY, NAN}));
}

std::string any_attention_schedule(const AttentionProblem& problem) {
  if (one_in(3)) return one_of(cpu_attention_schedules(problem));
  AttentionSchedule schedule{.is_skinny = one_in(2), .rows = pick(1, strip_rows), .splits = one_in(2)};
  if (!cpu_attention_refusal(problem, name_of(schedule)).empty()) schedule.is_skinny = false;
  if (!schedule.is_skinny && !schedule.splits) schedule.rows *= pick(1, 4);
  return name_of(schedule);
}

void check_against_reference(int rounds, int pairs) {
  // RapidCheck calls this a hundred times.
  EXPECT_TRUE(rc::check([=] {
    for (int round = 0; round < rounds; ++round) {
      const AttentionRecipe recipe = any_attention(pairs);
      AttentionInputs inputs(recipe);
      if (one_in(4)) plant_non_finite(inputs, recipe);
      const std::vector<std::byte> expected = inputs.result_of(reference);
      for (const Kernels& kernels : supported_kernels()) {
        const std::string schedule = any_attention_schedule(problem_of(inputs.call()));
        RC_LOG() << kernels.name << ' ' << schedule << '\n';
        const bool same = inputs.result_of(attending(kernels, pick(1, 5), schedule, 1 << pick(10, 20))) == expected;
        RC_ASSERT(same);
      }
    }
  }));
}

TEST(CpuAttention, EqualsTheReferenceOnAnyCall) { check_against_reference(1, 6000); }
TEST(SlowCpuAttention, EqualsTheReferenceOnManyMoreCalls) {
  check_against_reference(15, 6000);
  check_against_reference(2, 150000);
}

void expect_from_every_schedule(AttentionInputs& inputs, const Kernels& kernels,
                                const std::vector<std::byte>& expected) {
  for (const std::string& schedule : cpu_attention_schedules(problem_of(inputs.call()))) {
    for (const int threads : {1, 3}) {
      EXPECT_TRUE(inputs.result_of(attending(kernels, threads, schedule)) == expected) << schedule << ' ' << threads;
    }
  }
}

// The reference is too slow for all of this, so it checks a few rows and the schedules check one another.
TEST(CpuAttention, PrefillsSeveralSegmentsWithEverySchedule) {
  constexpr int tokens = 2 * attention_segment + 77;
  for (const std::int64_t back : {unlimited_reach, std::int64_t{attention_segment - 100}}) {
    AttentionInputs inputs({.sequences = {{tokens, tokens, 3}}, .heads = 3, .dtype = DType::bf16, .back = back});
    const std::vector<std::byte> expected = inputs.result_of([](const AttentionCall& call) {
      attending(fastest(), 1, "skinny-r1")(call);
      for (int query = 0; query < tokens; query += 37) reference_attention({call, 0}, query, query % 3);
    });
    expect_from_every_schedule(inputs, fastest(), expected);
    for (const char* schedule : {"packed-r1536", "packed-r48-split"}) {
      EXPECT_TRUE(inputs.result_of(attending(fastest(), 2, schedule, 1 << 16)) == expected) << schedule;
    }
  }
}

TEST_P(EachInstructionSet, DecodesFromLongPagedCaches) {
  for (const Arithmetic arithmetic : {Arithmetic{}, {Contract::mma_hopper, Format::f16}}) {
    AttentionInputs inputs({.sequences = {{3 * attention_segment + 1}, {0}, {attention_segment, 1, 7, 1}},
                            .heads = 4,
                            .kv_heads = 2,
                            .dtype = DType::f16,
                            .arithmetic = arithmetic,
                            .page_size = 16});
    expect_from_every_schedule(inputs, kernels(), inputs.result_of(reference));
  }
}

TEST_P(EachInstructionSet, KeepsANonFiniteValueFromTheQueriesThatDoNotSeeIt) {
  AttentionInputs inputs({.sequences = {{attention_segment + 9, 12}}, .heads = 2, .back = attention_segment});
  inputs.set(Role::v, {0, 0}, 1, NAN);
  inputs.set(Role::v, {0, attention_segment + 5}, 2, INFINITY);
  expect_from_every_schedule(inputs, kernels(), inputs.result_of(reference));
  for (const int channel : {1, 2})
    EXPECT_TRUE(std::isfinite(inputs.get(Role::out, {0, attention_segment + 3}, channel)));
}

TEST(CpuAttention, ClampsLengthsAndPagesAsTheReferenceDoes) {
  constexpr std::int32_t least = std::numeric_limits<std::int32_t>::min(), greatest = ~least;
  AttentionInputs inputs({.sequences = {{600, 2}, {600, 2}}, .heads = 2, .page_size = 100, .is_ragged = true});
  std::array<std::int32_t, 12> pages{least, -1, 12, greatest, 3, 3, 0, 11, 1 << 20, 5, -7, 2};
  for (std::array lens : {std::array{least, greatest}, {601, 1}}) {
    for (std::array starts : {std::array{greatest, least}, {-1, 599}}) {
      for (std::array offsets : {std::array{least, 1, greatest}, {3, 0, 3}}) {
        const auto with_bad_integers = [&](const cases::Attention& attention) {
          return inputs.result_of([&](AttentionCall call) {
            call.kv_lens = {lens.data(), {1}};
            call.kv_starts = {starts.data(), {1}};
            call.q_offsets = {offsets.data(), {1}};
            call.page_table = {pages.data(), {6, 1}};
            attention(call);
          });
        };
        for (const char* schedule : {"packed-r48", "skinny-r3-split"}) {
          EXPECT_TRUE(with_bad_integers(attending(fastest(), 2, schedule)) == with_bad_integers(reference));
        }
      }
    }
  }
}

AttentionProblem problem_with(std::int64_t queries, std::int64_t keys, const Arithmetic& arithmetic = {}) {
  return {.shape = {.tokens = queries, .queries = queries, .heads = 32, .kv_heads = 8, .page_size = keys},
          .arithmetic = arithmetic};
}

TEST(CpuAttentionSchedules, AreDistinctAndLegal) {
  for (const std::int64_t queries : {0, 1, 5, 100, 4096}) {
    for (const Arithmetic& arithmetic : cases::all_arithmetic()) {
      const AttentionProblem problem = problem_with(queries, 4096, arithmetic);
      const std::vector<std::string> names = cpu_attention_schedules(problem);
      EXPECT_GT(names.size(), 1);
      EXPECT_EQ(std::set(names.begin(), names.end()).size(), names.size());
      for (const std::string& name : names) EXPECT_EQ(cpu_attention_refusal(problem, name), "");
    }
  }
}

TEST(CpuAttentionSchedules, SplitOnlyWhatHasSeveralSegments) {
  EXPECT_EQ(cpu_attention_schedules(problem_with(1, attention_segment + 1)).front(), "skinny-r48-split");
  EXPECT_EQ(cpu_attention_schedules(problem_with(1, attention_segment)),
            (std::vector<std::string>{"skinny-r48", "packed-r384"}));
}

TEST(CpuAttentionSchedules, TakeARaggedBatchOfSingleTokensForDecode) {
  AttentionProblem problem = problem_with(100, attention_segment);
  problem.shape.batch = 100;
  EXPECT_TRUE(cpu_attention_schedules(problem).front().starts_with("packed"));
  problem.has_q_offsets = true;
  EXPECT_EQ(cpu_attention_schedules(problem).front(), "skinny-r48");
}

TEST(CpuAttentionSchedules, RefuseOtherNamesAndArithmetic) {
  AttentionInputs inputs({.sequences = {{}}, .arithmetic = {Contract::mma_hopper, Format::tf32}});
  const auto run = [&](const char* schedule) { return [&, schedule] { cpu_attention(inputs.call(), schedule); }; };
  EXPECT_TRUE(test::fails_with(ErrorKind::unsupported, "runs only fma", run("skinny-r4")));
  for (const char* name : {"", "packed", "packed-r", "packed-r0", "packed-r048", "packed-r1537", "skinny-r49",
                           "packed-r49-split", "packed-r4-", "packed-r4-split-split", "packed-r99999999999"}) {
    EXPECT_TRUE(test::fails_with(ErrorKind::bad_input, "is not a CPU schedule", run(name))) << name;
  }
}

}  // namespace
}  // namespace samebit::cpu
