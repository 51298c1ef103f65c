// What an app gets from `samebit emit --target metal --json`, and what the shim finds when that is spoiled.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstring>

#include "metal/shim/app.hpp"
#include "samebit/matmul.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using Json = nlohmann::json;
using shim::Arithmetic;

constexpr std::string_view small = "matmul:m=40,n=36,k=52";

Json plan_of(std::string_view problem, std::string_view schedule, std::string_view flags = "") {
  return Json::parse(output_of(
      fmt::format("'{}' emit {} --target metal --schedule '{}' --json {}", SAMEBIT_PROGRAM, problem, schedule, flags)));
}

std::string ordinary_values(std::size_t bytes, int seed) {
  std::vector<float> values(bytes / sizeof(float));
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] = static_cast<float>((index + seed) * 7919 % 1009) / 337 - 1.5F;
  return {reinterpret_cast<const char*>(values.data()), bytes};
}

MetalApp::Buffers buffers_for(const Json& call) {
  MetalApp::Buffers buffers;
  for (const auto& tensor : call.at("tensors").items())
    buffers[tensor.key()] = ordinary_values(tensor.value().at("bytes"), static_cast<int>(buffers.size()));
  return buffers;
}

TEST(MetalApp, ThePlansOwnCallGivesTheCpusBits) {
  const MetalApp app(plan_of("matmul:batch=2,m=20,n=36,k=132,trans_b=1,bias=1,alpha=0.3,beta=-2,k_pieces=2",
                             "fma-16x32x16-w1x1-s1-split"));
  const Json& call = app.plan().at("call");
  EXPECT_EQ(app.plan().at("contract"), "fma+ftz");
  EXPECT_EQ(call.at("workspace_bytes"), 2 * 20 * 36 * 2 * 4);
  MetalApp::Buffers buffers = buffers_for(call);
  app.run(call, buffers);

  std::string expected(buffers.at("out").size(), '\0');
  const auto tensor = [](const std::string& bytes, std::initializer_list<std::int64_t> shape) {
    return Tensor(bytes.data(), DType::f32, shape);
  };
  matmul(Device("cpu"), tensor(buffers.at("a"), {2, 20, 132}), tensor(buffers.at("b"), {2, 36, 132}).transposed(),
         tensor(expected, {2, 20, 36}),
         {.k_pieces = 2,
          .alpha = 0.3F,
          .bias = tensor(buffers.at("bias"), {36}),
          .beta = -2,
          .c = tensor(buffers.at("c"), {2, 20, 36})});
  EXPECT_TRUE(buffers.at("out") == expected);
  EXPECT_TRUE(app.passes_check());
}

TEST(MetalApp, APlanForPackedWeightsPassesItsCheck) {
  const std::string problem = "matmul:m=2,n=40,k=416,dtype=f16,weights=q4_1,int_dot=1,norm=1,bias=1";
  const MetalApp app(
      Json::parse(output_of(fmt::format("'{}' emit {} --target metal --json", SAMEBIT_PROGRAM, problem))));
  EXPECT_EQ(app.plan().at("weights"), "q4_1");
  EXPECT_EQ(app.plan().at("int_dot"), true);
  EXPECT_EQ(app.plan().at("call").at("tensors").at("b").at("bytes"), 3 * 4 * 20 * 64);
  EXPECT_TRUE(app.passes_check());
  EXPECT_FALSE(app.passes_check(Arithmetic::toward_zero));
}

constexpr std::array other_arithmetics{Arithmetic::unfused, Arithmetic::toward_zero, Arithmetic::keeps_subnormals,
                                       Arithmetic::flushes_before_rounding, Arithmetic::flushes_rounded_subnormals};

TEST(MetalApp, TheCheckFailsOnEveryOtherArithmetic) {
  const MetalApp app(plan_of(small, "fma-16x32x16-w1x1-s1"));
  EXPECT_TRUE(app.passes_check());
  for (const Arithmetic other : other_arithmetics) EXPECT_FALSE(app.passes_check(other)) << static_cast<int>(other);
}

TEST(MetalApp, TheContractFmaNeedsNothingOfTheDevicesArithmetic) {
  Json plan = plan_of("matmul:m=8,n=8,k=8,a_dtype=f16,b_dtype=f32,trans_a=1", "fma-16x32x16-w1x1-s1", "--contract fma");
  EXPECT_EQ(plan.at("emulated"), true);
  const MetalApp app(plan);
  for (const Arithmetic other : other_arithmetics) EXPECT_TRUE(app.passes_check(other)) << static_cast<int>(other);
}

TEST(MetalApp, TheSourceRefusesFastMath) {
  Json plan = plan_of(small, "fma-16x32x16-w1x1-s1");
  plan["compile_options"] = {"-std=metal3.0"};
  EXPECT_TRUE(fails_with(ErrorKind::device, "Fast math changes", [&] { const MetalApp app(plan); }));
}

TEST(MetalApp, EveryPointerKeepsItsAddressSpace) {
  check_address_spaces(plan_of("matmul:m=33,n=33,k=33,dtype=bf16,bias=1,beta=1", "fma-32x32x16-w2x1-s2-half"));
  check_address_spaces(plan_of("matmul:m=6,n=6,k=6,bias=1,k_pieces=2", "fma-16x32x16-w1x1-s3-split", "--contract fma"));
  Json plan = plan_of(small, "fma-32x32x16-w2x1-s1");
  check_address_spaces(plan);
  std::string source = plan.at("source");
  plan["source"] = source.replace(source.find("threadgroup uchar* shared"), 11, "device");
  EXPECT_TRUE(fails_with(ErrorKind::device, "address_space", [&] { check_address_spaces(plan); }));
}

struct Spoiled {
  const char* schedule;
  int barrier;  ///< Which of the kernel's.
  const char* before;
  const char* after;
};

class TheShimFindsARace : public ::testing::TestWithParam<Spoiled> {};

TEST_P(TheShimFindsARace, WhenABarrierIsSpoiled) {
  const Spoiled& spoiled = GetParam();
  Json plan = plan_of(small, spoiled.schedule);
  std::string source = plan.at("source");
  std::size_t at = source.find("kernel void");
  for (int index = 0; index <= spoiled.barrier; ++index) at = source.find(spoiled.before, at + 1);
  ASSERT_NE(at, std::string::npos);
  plan["source"] = source.replace(at, std::strlen(spoiled.before), spoiled.after);
  const MetalApp app(plan);
  MetalApp::Buffers buffers = buffers_for(plan.at("call"));
  EXPECT_TRUE(fails_with(ErrorKind::device, "ThreadSanitizer: data race", [&] { app.run(plan.at("call"), buffers); }));
}

INSTANTIATE_TEST_SUITE_P(Removed, TheShimFindsARace,
                         ::testing::Values(Spoiled{"fma-32x32x16-w2x1-s1", 0, "block_barrier();", ""},
                                           Spoiled{"fma-32x32x16-w2x1-s1", 1, "block_barrier();", ""},
                                           Spoiled{"fma-32x32x16-w2x1-s2", 0, "block_barrier();", ""},
                                           Spoiled{"fma-16x32x16-w1x1-s2", 0, "warp_barrier();", ""}));
INSTANTIATE_TEST_SUITE_P(Narrowed, TheShimFindsARace,
                         ::testing::Values(Spoiled{"fma-32x32x16-w2x1-s1", 1, "block_barrier();", "warp_barrier();"},
                                           Spoiled{"fma-32x32x16-w2x1-s3", 0, "block_barrier();", "warp_barrier();"}));

}  // namespace
}  // namespace samebit::test
