// Attention's space of schedules. The conformance suite holds their bits to the reference.
#include "schedules/attention.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <limits>
#include <set>

#include "compiler/interp/interpreter.hpp"
#include "contract/cases/attention_inputs.hpp"
#include "cuda/with_nvrtc.hpp"
#include "schedules/attention_cases.hpp"
#include "schedules/attention_space.hpp"
#include "schedules/mutations.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using ::testing::HasSubstr;

const Target& sm_90a() { return find_target("sm_90a"); }

AttentionProblem llama_attention(std::int64_t batch, std::int64_t queries, std::int64_t keys,
                                 const Target& target = sm_90a(), DType dtype = DType::bf16, int head_size = 128) {
  const OperandLayout layout{dtype};
  const Contract contract = target.default_contract(format_of(dtype));
  return {.shape = {batch, queries, queries, 32, 8, head_size, batch, keys, 1, unlimited_reach, 0},
          .q = layout,
          .k = layout,
          .v = layout,
          .out = layout,
          .has_kv_lens = true,
          .arithmetic = {contract, uses_matrix_unit(contract) ? format_of(dtype) : Format::f32}};
}

struct Named {
  const char *target, *schedule;
};

constexpr std::array attention_structures{
    Named{"sm_90a", "wgmma-128-h4-w8x1-s2-parked"}, Named{"sm_90a", "wgmma-64-h4-w4x1-s2-overlap"},
    Named{"sm_90a", "mma-8-h4-w1x2-s2-tma-split"},  Named{"sm_80", "mma-32-h4-w2x2-s2"},
    Named{"sm_89", "mma-32-h4-w2x2-s2-k32"},        Named{"vulkan", "coop-16-h4-w1x4-s1-k32-i16x16x16"},
    Named{"metal", "fma-16-h4-w4x1-s1-k32"}};

void check_random_problem(bool with_every_candidate) {
  const auto below = [](int end) { return *rc::gen::resize(100, rc::gen::inRange(0, end)); };
  const Target& target = all_targets()[below(static_cast<int>(all_targets().size()))];
  const auto extent = [&](int bits) { return (std::int64_t{1} << below(bits)) + below(2); };
  AttentionProblem problem = llama_attention(extent(8), extent(14), extent(20), target, static_cast<DType>(below(3)),
                                             attention_head_sizes.at(below(4)));
  for (OperandLayout* layout : {&problem.q, &problem.k, &problem.v, &problem.out}) {
    if (below(6) != 0) continue;
    layout->contiguous = below(2) == 0 ? Contiguous::neither : Contiguous::along_row;
    layout->vector_bytes = size_of(layout->dtype) << (layout->contiguous == Contiguous::neither ? 0 : below(2));
  }
  for (bool* flag : {&problem.has_lse, &problem.has_q_offsets, &problem.has_kv_starts, &problem.is_paged})
    *flag = below(3) == 0;
  problem.shape.heads = problem.shape.kv_heads * (1 + below(40));
  if (problem.is_paged) problem.shape.pages_each = std::exchange(problem.shape.page_size, extent(9)) / 16 + 1;
  if (below(4) == 0) problem.arithmetic = {with_flushing(Contract::fma, below(2) == 0)};
  std::vector<std::string> names{default_gpu_attention_schedule(problem, target, below(2) == 0)};
  if (with_every_candidate) names = gpu_attention_schedules(problem, target);
  for (const std::string& name : names) compile_gpu_attention(as_generated(problem), target, name);
}

TEST(AttentionSpace, EveryProblemHasADefaultThatVerifies) {
  EXPECT_TRUE(rc::check([] { check_random_problem(false); }));
}

TEST(SlowAttentionSpace, EveryCandidateVerifies) {
  EXPECT_TRUE(rc::check([] { check_random_problem(true); }));
}

TEST(AttentionSpace, ALongCacheOfFewSequencesIsSplitOnlyWithAWorkspace) {
  const AttentionProblem alone = llama_attention(1, 1, 32768), crowd = llama_attention(64, 1, 32768);
  const std::string split = default_gpu_attention_schedule(alone, sm_90a(), true);
  EXPECT_EQ(gpu_attention_workspace_bytes(alone, split), 32 * (32768 / attention_segment) * (128 + 4) * 4);
  EXPECT_EQ(gpu_attention_workspace_bytes(alone, default_gpu_attention_schedule(alone, sm_90a())), 0);
  EXPECT_EQ(gpu_attention_workspace_bytes(crowd, default_gpu_attention_schedule(crowd, sm_90a(), true)), 0);
}

TEST(AttentionSpace, NoWorkspaceGrowsWithTheSquareOfASequence) {
  const AttentionProblem prefill = llama_attention(1, 8192, 8192);
  for (const std::string& name : gpu_attention_schedules(prefill, sm_90a()))
    EXPECT_EQ(gpu_attention_workspace_bytes(prefill, name), 0) << name;
  EXPECT_THAT(gpu_attention_refusal(prefill, sm_90a(), "wgmma-64-h4-w4x1-s2-split"), HasSubstr("at most 64 queries"));
}

TEST(AttentionSpace, HopperPrefillsByWgmmaAndTmaFromPagesToo) {
  AttentionProblem paged = llama_attention(1, 4096, 16);
  paged.is_paged = true;
  paged.shape.pages_each = 256;
  for (const AttentionProblem& problem : {llama_attention(1, 4096, 4096), paged}) {
    const Verified verified =
        compile_gpu_attention(problem, sm_90a(), default_gpu_attention_schedule(problem, sm_90a()));
    EXPECT_THAT(print_ir(verified), ::testing::AllOf(HasSubstr("issue_wgmma_bf16"), HasSubstr("tensor_load")));
  }
}

TEST(AttentionNames, HaveOneSpelling) {
  for (const Named& named : attention_structures)
    EXPECT_EQ(name_of(parse_attention_config(named.schedule).value_or(AttentionConfig{})), named.schedule);
  for (const char* name : {"", "mma", "mma-16-h1-w1x1", "mma-016-h1-w1x1-s2", "mma-16-h0-w1x1-s2", "fma-16-h1-w4x1-s1",
                           "mma-16-h1-w1x1-s2-split-tma", "mma-16-h1-w1x1-s2-overlap", "coop-16-h1-w1x4-s1-k32",
                           "wgmma-64-h1-w4x1-s2-parked-split", "wgmma-64-h1-w4x1-s2-k32", "mma-16-h1-w1x1-s2 "}) {
    EXPECT_EQ(parse_attention_config(name), std::nullopt) << name;
  }
}

TEST(AttentionNames, EveryFieldChangesTheKernel) {
  const std::array names{"wgmma-64-h4-w4x1-s2",         "wgmma-128-h4-w8x1-s2-parked",
                         "wgmma-64-h2-w4x1-s2",         "wgmma-64-h4-w4x2-s2",
                         "wgmma-64-h4-w4x1-s3",         "wgmma-64-h4-w4x1-s2-parked",
                         "wgmma-64-h4-w4x1-s2-overlap", "wgmma-64-h4-w4x1-s2-split",
                         "mma-16-h4-w1x4-s2",           "mma-8-h4-w1x4-s2",
                         "mma-16-h4-w1x4-s2-tma",       "mma-16-h4-w1x4-s2-k32",
                         "mma-16-h4-w1x4-s2-k64"};
  std::set<std::string> bodies;
  for (const char* name : names) {
    ir::Program program = compile_gpu_attention(llama_attention(1, 1, 4096), sm_90a(), name).program();
    program.kernels[0].name = "unnamed";
    const Verification verification = verify(std::move(program), sm_90a());
    if (verification.verified) bodies.insert(emit_source(*verification.verified));
  }
  EXPECT_EQ(bodies.size(), names.size());
}

TEST(AttentionNames, ARefusalSaysWhy) {
  const AttentionProblem plain = llama_attention(1, 1, 4096);
  AttentionProblem misaligned = plain, odd_pages = plain, padded_pages = plain;
  misaligned.v.vector_bytes = 4;
  odd_pages.is_paged = padded_pages.is_paged = padded_pages.has_kv_starts = true;
  odd_pages.shape.page_size = 12;
  const auto refusal = [](const AttentionProblem& problem, const char* name) {
    return gpu_attention_refusal(problem, sm_90a(), name);
  };
  EXPECT_EQ(refusal(plain, "wgmma-64-h4-w4x1-s2"), "");
  EXPECT_THAT(refusal(misaligned, "wgmma-64-h4-w4x1-s2"), HasSubstr("16 bytes"));
  EXPECT_THAT(refusal(odd_pages, "wgmma-64-h4-w4x1-s2"), HasSubstr("a multiple of 8 slots"));
  EXPECT_THAT(refusal(padded_pages, "wgmma-64-h4-w4x1-s2"), HasSubstr("start with a page"));
  EXPECT_THAT(refusal(plain, "wgmma-64-h3-w4x1-s2"), HasSubstr("do not divide a group of 4"));
  EXPECT_THAT(refusal(plain, "wgmma-64-h4-w4x1-s8"), HasSubstr("shared memory"));
  EXPECT_THAT(refusal(plain, "wgmma-192-h4-w12x1-s2"), HasSubstr("registers"));
  EXPECT_THAT(refusal(plain, "wgmma-32-h4-w2x1-s2"), HasSubstr("whole warpgroups"));
  EXPECT_THAT(refusal(plain, "wgmma-64-h4-w4x1-s1-overlap"), HasSubstr("two stages"));
  EXPECT_THAT(refusal(plain, "fma-16-h4-w4x1-s1-k32"), HasSubstr("does not compute mma-hopper"));
  EXPECT_THAT(refusal(plain, "mma-16-h4-w1x4-s1-k48"), HasSubstr("divides the head"));
  EXPECT_TRUE(
      fails_with(ErrorKind::bad_input, "not the name", [&] { compile_gpu_attention(plain, sm_90a(), "fast"); }));
}

/// Whether the simulator finds no fault in it, and the reference's bits, over more steps than the verifier tries.
bool is_right(const Verified& verified, cases::AttentionInputs& inputs, const char* schedule,
              const std::vector<std::byte>& expected) {
  ir::Findings findings;
  const auto simulate = [&](const AttentionCall& call) {
    std::vector<float> workspace(gpu_attention_workspace_bytes(problem_of(call), schedule) / sizeof(float));
    const Arguments arguments = gpu_attention_arguments(call, workspace.data());
    for (const ir::Kernel& kernel : verified.program().kernels) {
      interp::simulate_kernel(verified.program().interface, kernel, verified.target(), arguments,
                              count_tiles(kernel.work, arguments.scalars.data()), findings);
    }
  };
  return inputs.result_of(simulate) == expected && findings.empty();
}

// The verifier does not follow attention's arithmetic, so a lost trip must show in the bits. And a few barriers stand
// next to others: a mutant that passes without one must be right.
void expect_no_wrong_mutant(const Named& named) {
  const Target& target = find_target(named.target);
  const int tokens = 2 * attention_segment + attention_block - 1;
  cases::AttentionInputs inputs({.sequences = {{.tokens = tokens, .start = 5}},
                                 .heads = 4,
                                 .dtype = DType::bf16,
                                 .arithmetic = llama_attention(1, 1, 1, target).arithmetic,
                                 .back = attention_segment + attention_block});
  const std::vector<std::byte> expected =
      inputs.result_of([](const AttentionCall& call) { reference_attention(call); });
  const AttentionProblem problem = problem_of(inputs.call());
  const Verified original = compile_gpu_attention(problem, target, named.schedule);
  ASSERT_TRUE(is_right(original, inputs, named.schedule, expected)) << named.schedule;
  const AttentionDesign design(problem, parse_attention_config(named.schedule).value_or(AttentionConfig{}), target);
  const auto is_excused = [&](const Mutation& mutation, const Verified& mutant) {
    if (mutation.what != "one trip fewer") return is_right(mutant, inputs, named.schedule, expected);
    // The test below is for the loops that clear unused values.
    const auto& loop = std::get<ir::For>(mutation.replacement.value().kind);  // NOLINT(*-optional-access)
    return (design.config.has_loader() && loop.end.constant()) || !is_right(mutant, inputs, named.schedule, expected);
  };
  EXPECT_EQ(surviving_mutants(original, is_excused, attention_edge_cases(design)), "") << named.schedule;
}

TEST(AttentionMutation, NoWrongMutantGoesUnseen) {
  for (const Named& named : attention_structures) expect_no_wrong_mutant(named);
}

// Pages that have left a window are given to others, so the slots on both sides may hold anything.
TEST(AttentionKernels, TmaSchedulesClearWhatNoQueryOfTheSequenceSees) {
  constexpr int tokens = 4 * attention_block + 9, queries = 40, back = 2 * attention_block + 36;
  cases::AttentionInputs inputs({.sequences = {{tokens, queries, 5}, {queries, queries, tokens + attention_block}},
                                 .heads = 4,
                                 .dtype = DType::bf16,
                                 .arithmetic = {Contract::mma_hopper, Format::bf16},
                                 .back = back});
  for (int position = 0; position < tokens - queries - back; ++position) {
    for (int channel = 0; channel < 64; ++channel)
      inputs.set(cases::Role::v, {0, position, 0}, channel, std::numeric_limits<float>::quiet_NaN());
  }
  const std::vector<std::byte> expected =
      inputs.result_of([](const AttentionCall& call) { reference_attention(call); });
  for (const char* name : {"wgmma-192-h4-w12x1-s2-parked", "wgmma-64-h4-w4x1-s2-overlap", "mma-32-h4-w2x2-s2-tma"})
    EXPECT_TRUE(is_right(compile_gpu_attention(problem_of(inputs.call()), sm_90a(), name), inputs, name, expected))
        << name;
}

using AttentionSource = WithNvrtc;

TEST_F(AttentionSource, CompilesForEveryCudaTargetAndKeepsWgmmaInFlight) {
  for (const Target& target : all_targets()) {
    if (target.dialect != Dialect::cuda) continue;
    for (const std::int64_t queries : {1, 4096}) {
      const AttentionProblem problem = llama_attention(1, queries, 4096, target);
      const Verified verified =
          compile_gpu_attention(problem, target, default_gpu_attention_schedule(problem, target, true));
      const cuda::Compilation compiled = cuda::nvrtc().compile(emit_source(verified), target.name);
      EXPECT_EQ(compiled.kernels.size(), verified.program().kernels.size()) << target.name;
      EXPECT_THAT(compiled.log, ::testing::Not(HasSubstr("serialized"))) << target.name;
    }
  }
}

}  // namespace
}  // namespace samebit::test
