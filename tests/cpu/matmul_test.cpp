#include "backends/cpu/matmul.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cfenv>
#include <cstring>
#include <thread>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "backends/cpu/machine.hpp"
#include "backends/cpu/schedule.hpp"
#include "contract/cases/golden.hpp"
#include "contract/cases/h100.hpp"
#include "cpu/any_call.hpp"

namespace samebit::cpu {
namespace {

using cases::Inputs;
using cases::Operand;
using cases::Recipe;

void check_against_reference(int rounds, Recipe (*make_recipe)()) {
  // RapidCheck calls this a hundred times.
  EXPECT_TRUE(rc::check([=] {
    for (int round = 0; round < rounds; ++round) {
      const Inputs inputs(make_recipe());
      const std::vector<std::byte> expected = inputs.result_of(reference_matmul);
      for (const Kernels& kernels : supported_kernels()) {
        const std::string schedule = any_schedule(problem_of(inputs.call()));
        RC_LOG() << kernels.name << ' ' << schedule << '\n';
        const bool same = inputs.result_of(on(kernels, pick(1, 5), schedule)) == expected;
        RC_ASSERT(same);
      }
    }
  }));
}

// Products near the limits of the emulation's f32 path, in short steps, so that one chain changes path on its way.
Recipe recipe_near_the_limits() {
  Recipe recipe{.m = pick(1, 5), .n = 65, .k = pick(1, 200)};
  recipe.arithmetic = {one_in(2) ? Contract::mma_ampere : Contract::mma_hopper,
                       one_in(2) ? Format::tf32 : Format::bf16};
  const int product = std::array{-150, -130, -102, -98, 98, 102, 124}.at(pick(0, 6));
  const int exponent = product / 2 + pick(-65, 65);
  recipe.a.values = any_values(exponent);
  recipe.b.values = any_values(product - exponent);
  if (one_in(2)) recipe.a.values.zeros_per_1024 = 1000;
  recipe.seed = pick(0, 1 << 30);
  return recipe;
}

TEST(CpuMatmul, EqualsTheReferenceOnAnyCall) { check_against_reference(5, any_recipe); }
TEST(CpuMatmul, EqualsTheReferenceAtExtremeMagnitudes) { check_against_reference(10, recipe_near_the_limits); }
TEST(SlowCpuMatmul, EqualsTheReferenceOnManyMoreCalls) {
  check_against_reference(60, any_recipe);
  check_against_reference(200, recipe_near_the_limits);
}

std::vector<const Kernels*> instruction_sets() {
  std::vector<const Kernels*> sets;
  for (const Kernels& kernels : supported_kernels()) sets.push_back(&kernels);
  return sets;
}

INSTANTIATE_TEST_SUITE_P(Cpu, EachInstructionSet, testing::ValuesIn(instruction_sets()),
                         [](const auto& info) { return std::string(info.param->name); });

TEST_P(EachInstructionSet, KeepsTheGoldenHashes) {
  EXPECT_EQ(cases::contract_hashes(on(kernels(), 1), attending(kernels(), 1), convolving(kernels(), 1)),
            cases::golden_contract_hashes());
}

TEST_P(EachInstructionSet, EqualsTheOutputsCapturedFromAnH100) {
  for (const char* schedule : {"", "packed-m12-n64-k32"}) {
    const cases::H100Comparison comparison = cases::compare_with_h100(on(kernels(), 3, schedule));
    EXPECT_GT(comparison.outputs, 0);
    EXPECT_EQ(comparison.mismatches, (std::map<std::string, int>{}));
  }
}

// Sixteen of the largest products and the accumulator come to more than 2^31 last places.
TEST_P(EachInstructionSet, AddsABlockThatOverflows32Bits) {
  for (const float sign : {1.0F, -1.0F}) {
    std::vector<float> a(32, sign * (2 - 0x1p-7F));
    std::vector<float> b(32, 2 - 0x1p-7F);
    std::fill_n(b.begin(), 16, 0.0F);
    b[0] = 1 - 0x1p-8F;
    std::uint32_t out = 0;
    const MatmulCall call{.m = 1,
                          .n = 1,
                          .k = 32,
                          .a = {a.data(), DType::f32, 0, 0, 1},
                          .b = {b.data(), DType::f32, 0, 1, 0},
                          .out = {&out},
                          .arithmetic = {Contract::mma_hopper, Format::bf16}};
    on(kernels(), 1)(call);
    EXPECT_EQ(out, reference_element(call, 0, 0, 0));
    EXPECT_GT(sign * float_of(out), 64);
  }
}

// A product with one is a conversion. The f32 values lie on and beside every tie of every format.
TEST_P(EachInstructionSet, ConvertsAsTheReferenceDoes) {
  std::vector<std::uint16_t> halves;
  std::vector<std::uint32_t> words;
  for (std::uint32_t bits = 0; bits < 1U << 16; ++bits) halves.push_back(bits);
  for (std::uint32_t bits = 0; bits < 1U << 20; ++bits)
    words.push_back((bits << 12) + (bits * 2654435761U >> 16) % 3 - 1);
  const auto check = [&](auto& values, DType from, Format operands, DType to) {
    float one = 1;
    std::vector<std::uint32_t> out(values.size()), expected(values.size());
    const std::int64_t n = std::ssize(values);
    on(kernels(), 1)({.m = 1,
                      .n = n,
                      .k = 1,
                      .a = {&one},
                      .b = {values.data(), from, 0, 0, 1},
                      .out = {out.data(), to, 0, 0, 1},
                      .arithmetic = {.operands = operands}});
    for (std::int64_t i = 0; i < n; ++i) {
      store_element(expected.data(), to, i, round_to(operands, load_element(values.data(), from, i)) + 0.0F);
    }
    EXPECT_TRUE(out == expected) << name_of(from) << " through " << name_of(operands) << " to " << name_of(to);
  };
  for (const DType half : {DType::f16, DType::bf16}) {
    check(halves, half, Format::f32, DType::f32);
    check(halves, half, Format::tf32, DType::f32);
    check(words, DType::f32, Format::f32, half);
    check(words, DType::f32, format_of(half), DType::f32);
  }
  check(words, DType::f32, Format::tf32, DType::f32);
}

// Streams take whole bands of an f32 B, and leave its edges to other kernels. Each count of rows has its own code.
TEST_P(EachInstructionSet, StreamsF32WeightsOfAnyExtent) {
  for (const bool by_column : {false, true}) {
    for (int m = 1; m <= 13; ++m) {
      const Operand b{{.by_column = by_column, .padding = m % 3, .flipped = m % 4 == 0}};
      for (const auto& [n, k] : {std::pair{64, 16}, {65, 15}, {83, 70}, {7, 256}, {128, 272}, {70, 1110}}) {
        const Inputs inputs({.m = m, .n = n, .k = k, .b = b});
        const std::vector<std::byte> expected = inputs.result_of(reference_matmul);
        for (const char* schedule : {"skinny-m48-n256-k8192", "skinny-m48-n64-k288", "packed-m12-n64-k96"}) {
          EXPECT_TRUE(inputs.result_of(on(kernels(), 1, schedule)) == expected)
              << m << " x " << n << " x " << k << (by_column ? " by column, " : " by row, ") << schedule;
        }
      }
    }
  }
}

TEST(CpuMatmul, EveryListedScheduleGivesTheReferencesBits) {
  const Operand weights{{.dtype = DType::bf16, .by_column = true}};
  for (const Recipe& recipe :
       {Recipe{.m = 3, .n = 1076, .k = 1152, .b = weights}, Recipe{.m = 1076, .n = 1, .k = 1152},
        Recipe{.m = 1600, .n = 40, .k = 300, .arithmetic = {.k_pieces = 4}},
        Recipe{.m = 50, .n = 1076, .k = 270, .b = weights},
        Recipe{.m = 50, .n = 70, .k = 2100, .arithmetic = {Contract::mma_hopper, Format::bf16, 2}},
        Recipe{.m = 5, .n = 40, .k = 2040, .arithmetic = {.k_pieces = 64}},
        Recipe{.m = 2, .n = 20, .k = 20000, .b = weights}}) {
    const Inputs inputs(recipe);
    const std::vector<std::byte> expected = inputs.result_of(reference_matmul);
    for (const std::string& schedule : cpu_matmul_schedules(problem_of(inputs.call()))) {
      for (const int threads : {1, 7}) {
        EXPECT_TRUE(inputs.result_of(on(fastest(), threads, schedule)) == expected)
            << recipe.m << " rows, " << schedule << ", " << threads << " threads";
      }
    }
  }
}

TEST(CpuMatmul, IgnoresAndKeepsTheCallersFloatingPointEnvironment) {
  const IeeeEnvironment restore;
  const Inputs inputs({.m = 100, .n = 200, .k = 100, .a = {.values = {-135, -125}}});
  const std::vector<std::byte> expected = inputs.result_of(reference_matmul);
  std::fesetround(FE_DOWNWARD);
#ifdef __SSE__
  _mm_setcsr((_mm_getcsr() | _MM_FLUSH_ZERO_ON | 0x40) & ~_MM_MASK_INVALID);
  const unsigned control = _mm_getcsr();
#endif
  // More threads than any other test uses, so that some are born in this environment.
  EXPECT_TRUE(inputs.result_of(on(fastest(), 24)) == expected);
  EXPECT_EQ(cases::contract_hashes(on(fastest(), 1), attending(fastest(), 1), convolving(fastest(), 1)),
            cases::golden_contract_hashes());
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
#ifdef __SSE__
  EXPECT_EQ(_mm_getcsr(), control);
#endif
}

TEST(CpuMatmul, ServesManyCallingThreadsAtOnce) {
  std::vector<std::thread> callers;
  callers.reserve(6);
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([caller] {
      const Inputs inputs({.m = 30 + caller, .n = 100, .k = 64});
      const std::vector<std::byte> expected = inputs.result_of(reference_matmul);
      for (int call = 0; call < 100; ++call) ASSERT_TRUE(inputs.result_of(on(fastest(), 3)) == expected);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(CpuMatmul, ReadsNoOperandWhenKIsZero) {
  std::vector<float> out(6, 5);
  float bias = 2;
  on(fastest(), 2)({.m = 2,
                    .n = 3,
                    .a = {.row_stride = 8},
                    .b = {.col_stride = 8},
                    .out = {out.data(), DType::f32, 0, 3, 1},
                    .bias = MatrixView{&bias}});
  EXPECT_EQ(out, std::vector<float>(6, 2));
}

// Address space in which only the lines of one matrix can be touched. Each line ends where its page does.
class SparseMatrix {
 public:
  static constexpr std::int64_t pitch = std::int64_t{1} << 28;

  SparseMatrix(const MatrixView& dense, std::int64_t lines, std::int64_t length)
      : bytes_(lines * pitch * 4), view_(dense) {
    memory_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (memory_ == MAP_FAILED) throw std::bad_alloc();
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    float* first = reinterpret_cast<float*>(memory_ + page) - length;
    for (std::int64_t line = 0; line < lines; ++line) {
      mprotect(memory_ + line * pitch * 4, page, PROT_READ | PROT_WRITE);
      std::memcpy(first + line * pitch, static_cast<float*>(dense.data) + line * length, length * 4);
    }
    view_.data = first;
    (dense.col_stride == 1 ? view_.row_stride : view_.col_stride) = pitch;
  }
  ~SparseMatrix() { munmap(memory_, bytes_); }
  SparseMatrix(const SparseMatrix&) = delete;
  SparseMatrix& operator=(const SparseMatrix&) = delete;

  [[nodiscard]] const MatrixView& view() const { return view_; }

 private:
  std::size_t bytes_;
  MatrixView view_;
  char* memory_;
};

TEST_P(EachInstructionSet, UsesOffsetsBeyond32BitsAndTouchesNothingPastARow) {
  // Ragged blocks, whole panels and long columns are read by different kernels.
  for (const auto& [m, n, k] : {std::array{37, 37, 37}, {3, 64, 256}}) {
    for (const bool by_column : {false, true}) {
      const Operand operand{{.by_column = by_column}};
      const Inputs inputs({.m = m, .n = n, .k = k, .a = operand, .b = operand});
      for (const char* schedule : {"packed-m24-n64-k32", "skinny-m48-n64-k32", "skinny-m48-n64-k256"}) {
        MatmulCall call = inputs.call();
        const SparseMatrix a(call.a, by_column ? k : m, by_column ? m : k);
        const SparseMatrix b(call.b, by_column ? n : k, by_column ? k : n);
        const SparseMatrix out(call.out, m, n);
        call.a = a.view();
        call.b = b.view();
        call.out = out.view();
        on(kernels(), 2, schedule)(call);
        for (int i = 0; i < m * n; ++i) {
          const float actual = load_element(call.out.data, DType::f32, call.out.offset(0, i / n, i % n));
          ASSERT_EQ(bits_of(actual), reference_element(inputs.call(), 0, i / n, i % n)) << schedule;
        }
      }
    }
  }
}

}  // namespace
}  // namespace samebit::cpu
