#include <gmock/gmock.h>

#include <fstream>
#include <set>

#include "backends/cpu/cpu_backend.hpp"
#include "ops/fake_device.hpp"
#include "ops/matmul.hpp"
#include "ops/matmul_check.hpp"
#include "ops/matmul_scratch.hpp"
#include "ops/matmul_spec.hpp"
#include "ops/matmul_tuning.hpp"
#include "support/environment.hpp"

namespace samebit::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using enum DType;

const MatmulSpec small{.m = 6, .n = 8, .k = 16};

void skip_last_row(MatmulCall call) {
  --call.m;
  reference_matmul(call);
}

void write_past_the_end(const MatmulCall& call) {
  reference_matmul(call);
  store_element(call.out.data, call.out.dtype, call.batch * call.m * call.n, 1);
}

/// A schedule that is right but for the last bit of one f32 output.
auto flip_bit(std::int64_t row, std::int64_t col) {
  return [=](const MatmulCall& call) {
    reference_matmul(call);
    if (row < call.m && col < call.n)
      static_cast<std::uint32_t*>(call.out.data)[call.out.offset(call.batch - 1, row, col)] ^= 1U;
  };
}

TEST(Scratch, HasTheProblemsLayoutAndKnowsItsValues) {
  FakeDevice device;
  for (const Contiguous contiguous : {Contiguous::along_row, Contiguous::along_column, Contiguous::neither}) {
    for (const int vector_bytes : {2, 4, 8, 16}) {
      const OperandLayout layout{bf16, contiguous, contiguous == Contiguous::neither ? 2 : vector_bytes};
      const MatmulProblem problem{2, 8, 136, 512, layout, layout, layout, f16, f32};
      MatmulScratch scratch(device.context.backend(), device.context.kernels(), problem, {},
                            MatmulScratch::Weights::warm);
      ASSERT_TRUE(scratch.randomise());
      EXPECT_EQ(problem_of(scratch.call()), problem);
      const MatrixView& b = scratch.call().b;
      for (std::int64_t k = 0; k < problem.k; ++k) {
        ASSERT_EQ(scratch.b().value(1, k, 135), load_element(b.data, bf16, b.offset(1, k, 135)));
        ASSERT_NE(scratch.b().value(1, k, 135), 0);
      }
    }
  }
}

TEST(Tuning, TheWinnerIsUsedAtOnceAndByTheNextProcess) {
  const TemporaryFolder cache;
  const std::vector<FakeSchedule> schedules{{"default"}, {"fast", 0.002}};
  const Product product(small.m, small.n, small.k);
  const auto schedule_run = [&](FakeDevice& device) {
    matmul(device.context, product.a, product.b, product.out);
    return device.last_run();
  };
  FakeDevice first(schedules, cache.path());
  EXPECT_EQ(schedule_run(first), "default");
  EXPECT_THAT(tune_matmul(first.context, problem_of(first.context, small)).warnings, IsEmpty());
  EXPECT_EQ(schedule_run(first), "fast");

  FakeDevice second(schedules, cache.path());
  EXPECT_EQ(schedule_run(second), "fast");
  const MatmulProblem problem = problem_of(second.context, small);
  EXPECT_EQ(tune_matmul(second.context, problem).status, Status::stored);
  EXPECT_EQ(time_matmul(second.context, problem).schedule, "fast");
  EXPECT_FLOAT_EQ(time_matmul(second.context, problem, "default").seconds, 0.004);

  std::ofstream(second.context.store().path_of(matmul_tuning_class(problem))) << "{\"version\": 1, \"win";
  FakeDevice third(schedules, cache.path());
  EXPECT_EQ(schedule_run(third), "default");
  EXPECT_EQ(tune_matmul(third.context, problem).winner, "fast");
}

TEST(Tuning, CandidatesThatSkipSpillOrErrAreRejected) {
  FakeDevice device({{"default"},
                     {"skips", 0.002, skip_last_row},
                     {"idle", 0.002, [](const MatmulCall&) {}},
                     {"spills", 0.002, write_past_the_end},
                     {"errs", 0.002, flip_bit(3, 5)},
                     {.name = "split", .seconds = 0.003, .workspace_bytes = 4096}});
  const TuneResult result = tune_matmul(device.context, problem_of(device.context, small));
  EXPECT_EQ(result.winner, "split");
  for (int i = 1; i <= 4; ++i) EXPECT_EQ(result.candidates[i].verdict, Verdict::wrong_output) << i;
  EXPECT_THAT(result.candidates[1].detail, HasSubstr("out[0, 5, 0] is 0xffffffff"));
  EXPECT_THAT(result.candidates[3].detail, HasSubstr("memory outside the output"));
  EXPECT_THAT(result.candidates[4].detail, HasSubstr("out[0, 3, 5]"));
}

TEST(Tuning, WeightsRotateOverMoreThanTheCache) {
  std::set<void*> weights;
  FakeDevice device({{"default"}, {"noting", 1e-5, [&](const MatmulCall& call) { weights.insert(call.b.data); }}});
  time_matmul(device.context, problem_of(device.context, small), "noting");
  EXPECT_EQ(weights.size() * small.n * small.k * sizeof(float), 4 * device.context.backend().info().cache_bytes);
}

TEST(Tuning, NeverTouchesTheCallersTensors) {
  const Device cpu("cpu");
  Product cold(20, 72, 40);
  Product tuned(20, 72, 40);
  matmul(cpu, cold.a, cold.b, cold.out, {.beta = 1, .c = cold.out});
  const std::string before = tuned.out_bytes();
  const MatmulOptions in_place{.beta = 1, .c = tuned.out};
  const std::string winner = tune_matmul(cpu, tuned.a, tuned.b, tuned.out, in_place).winner;
  EXPECT_EQ(tuned.out_bytes(), before);
  EXPECT_THAT(matmul_schedules(cpu, tuned.a, tuned.b, tuned.out, in_place), testing::Contains(winner));
  matmul(cpu, tuned.a, tuned.b, tuned.out, in_place);
  EXPECT_EQ(tuned.out_bytes(), cold.out_bytes());
}

TEST(Tuning, QuestionsNeedNoMemoryAndAllowEmptyShapes) {
  const Device cpu("cpu");
  const Tensor a(nullptr, f32, {0, 8});
  const Tensor b(nullptr, f32, {8, 8});
  EXPECT_EQ(tune_matmul(cpu, a, b, a).winner, matmul_schedules(cpu, a, b, a).at(0));
  EXPECT_EQ(matmul_workspace_bytes(cpu, b, b, b), 0U);
  EXPECT_THROW(matmul_schedules(cpu, b, a, b), Error);
}

TEST(Tuning, AVeryLargeProblemWith50MillisecondsReturnsPromptlyAndSaysWhy) {
  Context context(open_cpu(), {});
  for (const MatmulSpec& spec : {MatmulSpec{.m = 16384, .n = 16384, .k = 16384},
                                 {.m = 1, .n = 65536, .k = 32768},
                                 {.batch = 1 << 18, .m = 64, .n = 64, .k = 8},
                                 {.m = 16384, .n = 65536, .k = 0}}) {
    const MatmulProblem problem = problem_of(context, spec);
    const double start = steady_seconds();
    const TuneResult result = tune_matmul(context, problem, {.budget_seconds = 0.05});
    EXPECT_LT(steady_seconds() - start, 1);
    EXPECT_EQ(result.winner, result.default_schedule);
    EXPECT_THAT(result.detail, HasSubstr("budget"));
    EXPECT_FALSE(context.store().find(result.tuning_class));
  }
}

TEST(Tuning, ScratchHasALimit) {
  Context context(open_cpu(), {});
  const MatmulProblem problem = problem_of(context, {.m = 1, .n = 1 << 20, .k = 1 << 20});
  EXPECT_THAT(tune_matmul(context, problem, {.budget_seconds = 1e12}).detail, HasSubstr("the limit is 16384.0 MiB"));
  EXPECT_THROW(check_matmul(context, problem), Error);
}

TEST(Check, ASmallProblemIsComparedWithTheReferenceInFull) {
  const MatmulSpec spec{.batch = 3,
                        .m = 17,
                        .n = 9,
                        .k = 70,
                        .a = f16,
                        .b = bf16,
                        .out = bf16,
                        .trans_a = true,
                        .bias = f16,
                        .c = bf16,
                        .k_pieces = 2};
  Context& cpu = context_of(Device("cpu"));
  const MatmulCheck check = check_matmul(cpu, problem_of(cpu, spec));
  EXPECT_THAT(check.failures, IsEmpty());
  EXPECT_EQ(check.outputs, 3 * 17 * 9);
  EXPECT_EQ(check.reference_outputs, check.outputs);
  EXPECT_EQ(check.schedules.size(), cpu.kernels().schedules(problem_of(cpu, spec)).size());
  EXPECT_THAT(check.batch_sizes, ElementsAre(1, 2, 33, 130));
  FakeDevice reference;
  EXPECT_EQ(check_matmul(reference.context, problem_of(cpu, spec)).digest, check.digest);
}

TEST(Check, NamesEachScheduleThatFails) {
  FakeDevice device(
      {{"default"}, {.name = "errs", .run = flip_bit(2, 1)}, {.name = "broken", .run = nullptr}, {"sound"}});
  const MatmulCheck check = check_matmul(device.context, problem_of(device.context, small));
  ASSERT_EQ(check.failures.size(), 2U);
  EXPECT_EQ(check.failures[0].schedule, "errs");
  EXPECT_TRUE(check.failures[0].wrong_bits);
  EXPECT_EQ(check.failures[1].schedule, "broken");
  EXPECT_FALSE(check.failures[1].wrong_bits);
}

TEST(Check, SchedulesThatAgreeAreStillHeldToTheReferenceAtTheEdges) {
  const MatmulProblem large{.batch = 2, .m = 40, .n = 48, .k = 4096};
  for (const auto& [row, col] : {std::pair{0, 0}, {39, 47}}) {
    FakeDevice device({{.name = "default", .run = flip_bit(row, col)}});
    const MatmulCheck check = check_matmul(device.context, large);
    EXPECT_LT(check.reference_outputs, check.outputs);
    ASSERT_EQ(check.failures.size(), 1U);
    EXPECT_THAT(check.failures[0].detail, HasSubstr("the reference has"));
    EXPECT_EQ(check.digest, "");
  }
}

TEST(Check, AFirstScheduleThatSkipsOutputsIsNoBaseline) {
  FakeDevice device({{.name = "skips", .run = skip_last_row, .max_m = 6}, {"sound"}});
  const MatmulCheck check = check_matmul(device.context, problem_of(device.context, small));
  ASSERT_FALSE(check.failures.empty());
  EXPECT_EQ(check.failures[0].detail, "it wrote 40 elements, and the output has 48");
  for (const CheckFailure& failure : check.failures) EXPECT_EQ(failure.schedule, "skips");
}

TEST(Check, FindsBitsThatDependOnTheBatchSize) {
  const auto split_when_small = [](MatmulCall call) {
    if (call.m <= 2) call.arithmetic.k_pieces = 4;
    reference_matmul(call);
  };
  FakeDevice device({{.name = "default", .run = split_when_small}});
  const MatmulCheck check = check_matmul(device.context, problem_of(device.context, {.m = 6, .n = 8, .k = 256}));
  ASSERT_EQ(check.failures.size(), 2U);
  EXPECT_THAT(check.failures[0].detail, HasSubstr("runs as row 0 of 1"));
}

TEST(Check, ASixteenBitOutputDoesNotHideTheOrderOfTheSum) {
  const auto split = [](MatmulCall call) {
    call.arithmetic.k_pieces = 2;
    reference_matmul(call);
  };
  FakeDevice alone({{.name = "splits", .run = split}});
  FakeDevice second({{"default"}, {.name = "splits", .run = split}});
  for (const DType dtype : {bf16, f16}) {
    for (const std::int64_t k : {64, 4096}) {
      for (Context* context : {&alone.context, &second.context}) {
        const MatmulProblem problem{.m = 1, .n = 64, .k = k, .a = {dtype}, .b = {dtype}, .out = {dtype}};
        const MatmulCheck check = check_matmul(*context, problem);
        ASSERT_EQ(check.failures.size(), 1U) << name_of(dtype) << ", k = " << k;
        EXPECT_EQ(check.failures[0].schedule, "splits");
      }
    }
  }
}

TEST(Spec, EmptyAndOversizedShapesAreRefused) {
  Context& cpu = context_of(Device("cpu"));
  EXPECT_THROW(problem_of(cpu, {.m = 0, .n = 1, .k = 1}), Error);
  EXPECT_THROW(problem_of(cpu, {.m = 1, .n = 1, .k = -1}), Error);
  EXPECT_THROW(problem_of(cpu, {.m = max_extent + 1, .n = 1, .k = 1}), Error);
  EXPECT_THROW(problem_of(cpu, {.batch = max_extent, .m = max_extent, .n = max_extent, .k = 1}), Error);
  EXPECT_THAT(check_matmul(cpu, problem_of(cpu, {.m = 3, .n = 5, .k = 0, .bias = f32})).failures, IsEmpty());
}

}  // namespace
}  // namespace samebit::test
