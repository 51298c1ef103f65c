#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "ops/counted_allocations.hpp"
#include "ops/fake_device.hpp"
#include "ops/row_dispatch.hpp"
#include "ops/row_job.hpp"
#include "ops/tuning.hpp"
#include "support/environment.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr DType f32 = DType::f32;

class RowOpsTest : public testing::Test {
 protected:
  /// The blocks of 1024 floats lie apart.
  Tensor at(int block, std::initializer_list<std::int64_t> shape, DType dtype = f32,
            std::initializer_list<std::int64_t> strides = {}) {
    return {&memory[std::size_t{1024} * block], dtype, shape, strides};
  }
  Device on_store(Mode mode, const char* name = "cpu") {
    return Device(name, {.store = folder.path(), .mode = mode, .first_use = {.sample_seconds = 1e-5}});
  }

  std::vector<float> memory = random_floats(8192, 1);
  TemporaryFolder folder;
  Device cpu = on_store(Mode::off);
  const Tensor x = at(0, {4, 8}), out = at(1, {4, 8});
};

TEST_F(RowOpsTest, BadArgumentsAreNamedAndNothingIsWritten) {
  const Tensor tokens = at(2, {4}, DType::i32), heads = at(0, {4, 1, 8}), turned = at(1, {4, 1, 8});
  const Tensor picked = at(1, {4}, DType::i32), table = at(2, {4, 4});
  const Sampling keyed{.seeds = tokens, .positions = tokens};
  const auto sampling = [&](auto change) {
    Sampling changed = keyed;
    change(changed);
    sample(cpu, x, picked, changed);
  };
  const std::vector<std::pair<const char*, std::function<void()>>> calls{
      {"rms_norm: weight is [7], and must be [8]", [&] { rms_norm(cpu, x, at(2, {7}), out); }},
      {"weight is [1, 8], and must be [N]",
       [&] {
         rms_norm(cpu, x, at(2, {1, 8}), out);
       }},
      {"out is [1, 8], and must be [4, 8]",
       [&] {
         softmax(cpu, x, at(1, {1, 8}));
       }},
      {"out is [4, 1], and must be [4]",
       [&] {
         sum(cpu, x, at(1, {4, 1}));
       }},
      {"up is [2, 8], and must be [4, 8], or broadcast",
       [&] {
         silu_mul(cpu, x, at(2, {2, 8}), out);
       }},
      {"x is [], and must be [..., N]", [&] { gelu(cpu, at(0, {}), at(1, {})); }},
      {"x is i32, and must be f32",
       [&] {
         gelu(cpu, at(0, {4, 8}, DType::i32), out);
       }},
      {"tokens is f32, and must be i32 or i64", [&] { log_prob(cpu, x, at(2, {4}), at(1, {4})); }},
      {"residual is f16",
       [&] {
         add_rms_norm(cpu, x, at(2, {4, 8}, DType::f16), {}, out, {});
       }},
      {"eps is -1", [&] { rms_norm(cpu, x, {}, out, -1); }},
      {"eps is nan", [&] { layer_norm(cpu, x, {}, {}, out, NAN); }},
      {"tanh is 7", [&] { gelu(cpu, x, out, static_cast<Approximate>(7)); }},
      {"function is 14", [&] { pointwise(cpu, static_cast<Function>(14), x, {}, out); }},
      {"factor is [2, 8], and must be [4, 8]",
       [&] {
         pointwise(cpu, Function::exp, x, at(2, {2, 8}), out);
       }},
      {"sin is [4, 3], and must be [4, 4]",
       [&] {
         rope(cpu, heads, table, at(3, {4, 3}), {}, turned);
       }},
      {"cos and sin have 5 columns",
       [&] {
         rope(cpu, heads, at(2, {4, 5}), at(3, {4, 5}), {}, turned);
       }},
      {"cos and sin have 3 rows",
       [&] {
         rope(cpu, heads, at(2, {3, 4}), at(3, {3, 4}), {}, turned);
       }},
      {"a draw needs seeds and positions", [&] { sample(cpu, x, picked, {}); }},
      {"temperature is -1", [&] { sampling([](Sampling& s) { s.temperature = -1; }); }},
      {"top_k is -2", [&] { sampling([](Sampling& s) { s.top_k = -2; }); }},
      {"top_p is 1.5", [&] { sampling([](Sampling& s) { s.top_p = 1.5; }); }},
      {"its data is null",
       [&] {
         softmax(cpu, Tensor(nullptr, f32, {4, 8}), out);
       }},
      {"out overlaps itself",
       [&] {
         softmax(cpu, x, at(1, {4, 8}, f32, {4, 1}));
       }},
      {"out overlaps x",
       [&] {
         softmax(cpu, x, at(0, {4, 8}, f32, {1, 4}));
       }},
      {"out overlaps x",
       [&] {
         softmax(cpu, x, at(0, {4, 8}, DType::f16));
       }},
      {"out overlaps weight", [&] { rms_norm(cpu, at(0, {8}), at(1, {8}), at(1, {8})); }},
      {"residual_out overlaps out",
       [&] {
         add_rms_norm(cpu, x, at(2, {4, 8}), {}, out, out);
       }},
      {"sin overlaps cos", [&] { rope_tables(cpu, table, table); }},
      {"the workspace overlaps x",
       [&] { softmax(cpu, x, out, {.workspace = std::as_writable_bytes(std::span(memory))}); }},
      {"softmax: schedule 'none' cannot run", [&] { softmax(cpu, x, out, {.schedule = "none"}); }}};
  const std::vector<float> before = memory;
  for (const auto& [words, call] : calls) EXPECT_TRUE(fails_with(ErrorKind::bad_input, words, call)) << words;
  EXPECT_EQ(memory, before);
}

TEST_F(RowOpsTest, LeadingAxesBecomeAsFewLaunchesAsTheirStridesAllow) {
  const auto plan_of = [](const Tensor& both) {
    const RowPlan plan(RowArguments(RowOp::gelu).with(RowSlot::x, both).with(RowSlot::out, both));
    return std::pair<int, int>(plan.call_count(), plan.problem().extents[RowAxis::rows]);
  };
  EXPECT_EQ(plan_of(at(0, {2, 1, 3, 4, 8})), std::pair(1, 24));
  EXPECT_EQ(plan_of(at(0, {5, 2, 8}, f32, {48, 8, 1})), std::pair(2, 5));
  EXPECT_EQ(plan_of(at(0, {5, 0, 2, 8})).first, 0);
}

TEST_F(RowOpsTest, AWarmCallAllocatesNothing) {
  const Tensor weight = at(2, {8});
  rms_norm(cpu, x, weight, out);
  const int before = allocations;
  rms_norm(cpu, x, weight, out);
  EXPECT_EQ(allocations, before);
}

TEST_F(RowOpsTest, NoPolicyForbidsThem) {
  EXPECT_NO_THROW(softmax(Device("cpu", {.contracts = "mma-hopper"}), x, out));
}

TEST_F(RowOpsTest, ADeviceThatFailsTheProbeOfFlushingIsRefused) {
  FakeDevice device({{.name = "keeps subnormals", .run = [](MatmulCall call) {
                        call.arithmetic.contract = Contract::fma;
                        reference_matmul(call);
                      }}});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "softmax: fake failed the probe for contract fma+ftz", [&] {
    run_row_op(device.context, RowArguments(RowOp::softmax).with(RowSlot::x, x).with(RowSlot::out, out));
  }));
}

TEST_F(RowOpsTest, AFrozenDeviceRunsWhatWasTunedAndNothingElse) {
  const Device frozen = on_store(Mode::frozen);
  const auto norm_rows = [&](RowDestination on, std::int64_t rows) {
    rms_norm(on, at(0, {rows, 8}), {}, at(1, {rows, 8}));
  };
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "cannot serve rows=3 of the class 'rms_norm rows=2-8 n=8",
                         [&] { norm_rows(frozen, 3); }));

  RowQuery query(cpu);
  softmax(query, x, out);
  norm_rows(query, 20);
  EXPECT_EQ(query.winner(), "");
  const std::vector<float> before = memory;
  const TunedRows tuned = query.tune_up_to({.budget_seconds = 60, .sample_seconds = 1e-5, .calibration_share = 0});
  EXPECT_EQ(memory, before);
  EXPECT_EQ(tuned.cut_short, "");
  EXPECT_EQ(query.winner(), tuned.winner);
  EXPECT_THAT(query.schedules(), testing::Contains(tuned.winner));
  EXPECT_TRUE(query.tune().from_store);

  for (const std::int64_t rows : {1, 3, 9, 20}) EXPECT_NO_THROW(norm_rows(frozen, rows));
  EXPECT_NO_THROW(softmax(frozen, x, out));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "it has no record", [&] { norm_rows(frozen, 33); }));
}

TEST_F(RowOpsTest, EachFunctionIsTunedByItself) {
  const Device eager = on_store(Mode::first_use);
  pointwise(eager, Function::log, x, {}, out);
  RowQuery query(eager);
  pointwise(query, Function::log, x, {}, out);
  EXPECT_NE(query.winner(), "");
  pointwise(query, Function::exp, x, {}, out);
  EXPECT_EQ(query.winner(), "");
}

TEST_F(RowOpsTest, AFirstCallInPlaceTunesAndEqualsAWarmOne) {
  std::copy_n(memory.begin(), 32, &memory[1024]);
  const Device eager = on_store(Mode::first_use);
  log_softmax(eager, x, x);
  log_softmax(eager, out, out);
  EXPECT_TRUE(std::equal(&memory[0], &memory[32], &memory[1024]));
  RowQuery query(eager);
  log_softmax(query, x, x);
  EXPECT_NE(query.winner(), "");
}

/// Schedules that run the reference and then spoil its work.
class FaultyRows final : public RowKernels {
 public:
  [[nodiscard]] std::vector<std::string> schedules(const RowProblem& /*problem*/) const override { return names; }
  [[nodiscard]] std::string default_schedule(const RowProblem& /*problem*/) const override { return names.front(); }
  [[nodiscard]] std::string refusal(const RowProblem& /*problem*/, std::string_view /*name*/) const override {
    return "";
  }
  [[nodiscard]] std::size_t workspace_bytes(const RowProblem& /*problem*/, std::string_view /*name*/) const override {
    return 0;
  }
  [[nodiscard]] std::string source_hash(const RowProblem& /*problem*/, const std::string& name) override {
    return name;
  }
  Kernel load(const RowProblem& /*problem*/, const std::string& name, const GiveUp& /*give_up*/) override {
    return [name](const RowCall& call, void* /*workspace*/, Stream /*stream*/) {
      const std::int64_t rows = call.extents[RowAxis::rows], count = rows * call.extents[RowAxis::cols];
      auto* written = static_cast<float*>(call[RowSlot::out].data);
      reference_row_op(call, 0, name == "skips" ? rows - 1 : rows);
      if (name == "strays") written[count] = 0;
      if (name == "one bit") written[count / 2] = float_of(bits_of(written[count / 2]) ^ 1U);
      if (name == "by batch" && rows == 17) written[0] = 0;
      if (name == "loses NaN")
        std::replace_if(
            written, written + count, [](float value) { return std::isnan(value); }, 0.0F);
      Activity::clock += name == "sound" ? 0.004 : 0.001;
    };
  }

  std::vector<std::string> names;
};

class RowJudging : public RowOpsTest {
 protected:
  std::shared_ptr<RowJob> job_with(std::vector<std::string> names) {
    kernels_.names = std::move(names);
    const RowPlan plan(RowArguments(RowOp::softmax).with(RowSlot::x, x).with(RowSlot::out, out));
    return std::make_shared<RowJob>(device.context, kernels_, plan.problem());
  }

  FakeDevice device{{{"default"}}, folder.path()};

 private:
  FaultyRows kernels_;
};

TEST_F(RowJudging, ACheckBlamesEachFaultWhicheverRunsFirst) {
  const std::map<std::string, std::string> faults{
      {"skips", ""}, {"strays", "it wrote"}, {"one bit", "the reference has"}, {"loses NaN", "on extreme inputs"}};
  for (const auto& [name, words] : faults) {
    for (const std::vector<std::string>& names : {std::vector<std::string>{"sound", name}, {name, "sound"}}) {
      const Check check = job_with(names)->check({});
      ASSERT_FALSE(check.failures.empty()) << name;
      EXPECT_THAT(check.failures.front().detail, HasSubstr(words));
      for (const CheckFailure& failure : check.failures) EXPECT_EQ(failure.schedule, name);
    }
  }
  EXPECT_THAT(job_with({"sound"})->check({}).failures, IsEmpty());
  EXPECT_THAT(job_with({"by batch"})->check({}).failures.at(0).detail, HasSubstr("as row 0 of 17"));
}

TEST_F(RowJudging, AFasterScheduleThatSkipsARowNeverWins) {
  const CountedJob only{job_with({"sound", "skips"})};
  const TuneResult result =
      tune_jobs(device.context, {&only, 1}, {.budget_seconds = 60, .calibration_share = 0}).classes.front();
  EXPECT_EQ(result.winner, "sound");
  EXPECT_EQ(result.candidates.back().verdict, Verdict::wrong_output);
}

}  // namespace
}  // namespace samebit::test
