#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <random>

#include "backends/cpu/matmul.hpp"
#include "contract/packed_panels.hpp"
#include "cpu/any_call.hpp"
#include "support/errors.hpp"

namespace samebit::cpu {
namespace {

using cases::Inputs;
using cases::Recipe;

const Arithmetic integer_dot{.contract = Contract::fma_ftz, .int_dot = true};

// A dense call's operands, with packed weights in the place of B, or a leading norm, or both.
struct Case {
  explicit Case(const Recipe& recipe) : inputs(recipe) {}

  void pack(WeightFormat with) {
    format = with;
    panels = random_panels(with, inputs.call().n, inputs.call().k, 1);
  }

  [[nodiscard]] MatmulCall changed(MatmulCall call) const {
    call.packed = format;
    if (format) call.b = {const_cast<std::uint32_t*>(panels.data()), call.a.dtype};
    call.norm = norm;
    return call;
  }
  [[nodiscard]] MatmulProblem problem() const { return problem_of(changed(inputs.call())); }
  [[nodiscard]] std::vector<std::byte> result_of(const cases::Matmul& matmul) const {
    return inputs.result_of([&](const MatmulCall& call) { matmul(changed(call)); });
  }

  Inputs inputs;
  std::optional<WeightFormat> format;
  std::vector<std::uint32_t> panels;
  std::optional<LeadingNorm> norm;
};

// Gives some scales any bits at all: subnormal, huge, infinite and NaN. The padding along K must stay zero.
void scramble_scales(Case& test, unsigned seed) {
  const PackedFormat& format = packed_format(test.format.value_or(WeightFormat{}));
  if (test.inputs.call().k % panel_depth != 0) return;
  std::mt19937 random(seed);
  for (std::size_t i = 0; i < test.panels.size(); ++i) {
    if (static_cast<int>(i / panel_rows % format.slots()) < format.code_slots() || random() % 8 != 0) continue;
    const std::array<std::uint32_t, 5> masks{~0U, ~0U, 0x80FF83FF, 0x807F8001, 0};
    test.panels[i] =
        random() % 32 == 0 ? 0x7FFF7FFF : (random() % 32 == 0 ? 0xFC007C00 : random() & masks[random() % 5]);
  }
}

void check_any_calls(int rounds) {
  EXPECT_TRUE(rc::check([=] {
    for (int round = 0; round < rounds; ++round) {
      const WeightFormat format = all_weight_formats.at(pick(0, all_weight_formats.size() - 1));
      const bool is_packed = !one_in(5);
      Recipe recipe = any_recipe();
      recipe.m = pick(0, one_in(4) ? 60 : 6);
      recipe.n = pick(0, recipe.m > 6 ? 40 : 140);
      if (is_packed) recipe.k = block_format(format).weights * pick(0, 512 / block_format(format).weights);
      if (is_packed && one_in(2)) recipe.arithmetic = integer_dot;
      Case test(recipe);
      if (is_packed) test.pack(format);
      if (is_packed && one_in(2)) scramble_scales(test, recipe.seed);
      const Inputs norm_weight({.m = 1, .k = recipe.k, .a = any_operand(0), .seed = recipe.seed});
      if (!is_packed || one_in(3)) {
        const MatrixView& weight = norm_weight.call().a;
        test.norm = {{.data = weight.data, .dtype = weight.dtype, .col_stride = weight.col_stride}, 1e-5F};
      }
      const std::vector<std::byte> expected = test.result_of(reference_matmul);
      for (const Kernels& kernels : supported_kernels()) {
        const std::string schedule = any_schedule(test.problem());
        RC_LOG() << kernels.name << ' ' << schedule << ' ' << name_of(format) << '\n';
        const bool same = test.result_of(on(kernels, pick(1, 5), schedule, 1 << pick(8, 22))) == expected;
        RC_ASSERT(same);
      }
    }
  }));
}

TEST(CpuPacked, EqualsTheReferenceOnAnyCall) { check_any_calls(4); }
TEST(SlowCpuPacked, EqualsTheReferenceOnManyMoreCalls) { check_any_calls(60); }

TEST_P(EachInstructionSet, ReadsEveryFormatUnderBothContracts) {
  for (const WeightFormat format : all_weight_formats) {
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      for (const Arithmetic& arithmetic : {Arithmetic{}, integer_dot}) {
        Case test({.m = 2, .n = 37, .k = 256, .arithmetic = arithmetic, .a = {{.dtype = dtype}}});
        test.pack(format);
        for (const bool scrambled : {false, true}) {
          if (scrambled) scramble_scales(test, 1);
          EXPECT_TRUE(test.result_of(on(kernels(), 2)) == test.result_of(reference_matmul))
              << name_of(format) << ' ' << name_of(dtype) << (arithmetic.int_dot ? " integer-dot" : " weight-only");
        }
      }
    }
  }
}

// Sums of such products overflow the 16 bits in which x86 adds products of bytes.
TEST_P(EachInstructionSet, MultipliesTheLargestCodesExactly) {
  for (const WeightFormat format : all_weight_formats) {
    const PackedFormat& layout = packed_format(format);
    Case test({.m = 2, .n = 16, .k = 256, .arithmetic = integer_dot});
    auto* a = static_cast<float*>(test.inputs.call().a.data);
    std::fill_n(a, 256, 1.0F);
    std::fill_n(a + 256, 256, -1.0F);
    test.pack(format);
    for (int panel = 0; panel < 2; ++panel) {
      std::fill_n(&test.panels[panel * layout.panel_words()], layout.code_slots() * panel_rows, ~0U);
    }
    EXPECT_TRUE(test.result_of(on(kernels(), 1)) == test.result_of(reference_matmul)) << layout.name;
  }
}

// The exact products lie on both sides of what rounds up to the least normal number.
TEST_P(EachInstructionSet, FlushesAfterRounding) {
  int kept = 0;
  for (int i = 0; i < 8; ++i) {
    Case test({.m = 1, .n = 1, .k = 32, .arithmetic = integer_dot});
    test.pack(WeightFormat::q8_0);
    MatmulCall call = test.changed(test.inputs.call());
    const float sum = float_of(reference_element(call, 0, 0, 0));
    ASSERT_GT(std::abs(sum), 0x1p-20F);
    // Scaling A by a power of two scales the sum exactly, and keeps alpha normal.
    for (int k = 0; k < 32; ++k) static_cast<float*>(call.a.data)[k] *= 0x1p-40F;
    call.alpha = float_of(bits_of(0x1p-86F / sum) + i - 4);
    on(kernels(), 1)(call);
    const float out = *static_cast<float*>(call.out.data);
    EXPECT_EQ(bits_of(out), reference_element(call, 0, 0, 0));
    kept += out != 0 ? 1 : 0;
  }
  EXPECT_TRUE(kept > 0 && kept < 8);
}

TEST(CpuPacked, EveryListedScheduleGivesTheReferencesBits) {
  for (const Arithmetic& arithmetic : {Arithmetic{.k_pieces = 2}, integer_dot}) {
    for (const Recipe& recipe : {Recipe{.m = 1, .n = 1076, .k = 1184, .arithmetic = arithmetic},
                                 Recipe{.m = 200, .n = 70, .k = 288, .arithmetic = arithmetic}}) {
      Case test(recipe);
      test.pack(WeightFormat::q5_1);
      const std::vector<std::byte> expected = test.result_of(reference_matmul);
      for (const std::string& schedule : cpu_matmul_schedules(test.problem())) {
        EXPECT_TRUE(test.result_of(on(fastest(), 3, schedule)) == expected) << recipe.m << " rows, " << schedule;
      }
    }
  }
}

TEST(CpuPacked, RefusesTheOtherContractsSchedules) {
  Case integer({.m = 1, .n = 16, .k = 32, .arithmetic = integer_dot});
  Case weight_only({.m = 1, .n = 16, .k = 32});
  integer.pack(WeightFormat::q4_0);
  weight_only.pack(WeightFormat::q4_0);
  EXPECT_TRUE(test::fails_with(ErrorKind::unsupported, "cannot run the integer-dot contract; use integer-",
                               [&] { (void)integer.result_of(on(fastest(), 1, "skinny-m6-n64-k128")); }));
  EXPECT_TRUE(test::fails_with(ErrorKind::unsupported, "runs only the integer-dot contract; use skinny-",
                               [&] { (void)weight_only.result_of(on(fastest(), 1, "integer-m6-n64-k128")); }));
  EXPECT_TRUE(test::fails_with(ErrorKind::bad_input, "multiples of 6, 64 and 128",
                               [&] { (void)integer.result_of(on(fastest(), 1, "integer-m6-n64-k32")); }));
}

}  // namespace
}  // namespace samebit::cpu
