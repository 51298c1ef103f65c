// Programs that must be refused, each for a stated fault in a stated place. They are shipped ones, broken in one way.
#include <gtest/gtest.h>

#include <set>

#include "compiler/ir/builder.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/verify/verify.hpp"
#include "schedules/matmul_builder.hpp"
#include "support/programs.hpp"

namespace samebit::ir {
namespace {

using enum Fault;
using test::Site;

constexpr std::string_view specialised = "wgmma-128x128x64-w8x1-s3-staged";
constexpr std::string_view paired = "wgmma-64x64x64-w4x1-s3-c2";
constexpr std::string_view early = "wgmma-64x64x64-w4x1-s3-a2-early-once";
constexpr std::string_view eager = "wgmma-64x64x64-w4x1-s3-early-eager";
constexpr std::string_view lockstep = "mma-64x64x32-w2x2-s3";

Schedule schedule_named(std::string_view name, int k_pieces = 1) {
  const OperandLayout rows{DType::bf16, Contiguous::along_row}, columns{DType::bf16, Contiguous::along_column};
  const MatmulProblem problem{
      .a = rows, .b = columns, .out = rows, .arithmetic = {Contract::mma_hopper, Format::bf16, k_pieces}};
  return build_matmul(problem,
                      MatmulDesign(problem, parse_matmul_config(name).value_or(MatmulConfig{}), find_target("sm_90a")));
}

template <class Source>
::testing::AssertionResult is_refused(const Source& source, Fault fault, std::string_view subject,
                                      std::string_view target = "sm_90a") {
  const Verification verification = verify(source, find_target(target));
  if (!verification.verified && verification.findings.has(fault, subject)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "no " << name_of(fault) << " [" << subject
                                       << "] among: " << verification.findings.text();
}

template <class Kind>
Kind* find_statement(Statements& statements) {
  for (Statement& statement : statements) {
    if (auto* found = std::get_if<Kind>(&statement.kind)) return found;
    auto* loop = std::get_if<Loop>(&statement.kind);
    auto* section = std::get_if<AsRole>(&statement.kind);
    if (loop == nullptr && section == nullptr) continue;
    if (Kind* found = find_statement<Kind>(loop != nullptr ? loop->body : section->body)) return found;
  }
  return nullptr;
}

/// A schedule to break before it is lowered.
struct Written {
  explicit Written(std::string_view name) : schedule(schedule_named(name)), kernel(schedule.kernels[0]) {}

  template <class Kind>
  Kind& first() {
    return *find_statement<Kind>(kernel.body);
  }

  Schedule schedule;
  KernelSchedule& kernel;
};

Program lowered(const Schedule& schedule) {
  Findings findings;
  Program program = lower(schedule, find_target("sm_90a"), findings);
  EXPECT_EQ(findings.text(), "");
  return program;
}

/// A program to break after it is lowered.
struct Lowered {
  explicit Lowered(std::string_view name, int k_pieces = 1) : program(lowered(schedule_named(name, k_pieces))) {}

  /// A negative index counts from the last.
  template <class Kind>
  Site site(int index = 0) {
    std::vector<Site> sites = test::sites_of(program);
    std::erase_if(sites, [](const Site& site) { return !std::holds_alternative<Kind>(site.op().kind); });
    return sites.at(index < 0 ? sites.size() + index : index);
  }

  template <class Kind>
  Kind& op(int index = 0) {
    return std::get<Kind>(site<Kind>(index).op().kind);
  }

  Program program;
};

TEST(Refused, NotWhileUnbroken) {
  for (const std::string_view name : {specialised, paired, lockstep, early, eager}) {
    EXPECT_EQ(verify(schedule_named(name), find_target("sm_90a")).findings.text(), "") << name;
  }
}

TEST(Refused, UndeclaredNames) {
  Written region(specialised), role(specialised), ring(specialised), tensor(lockstep), fragment(lockstep);
  std::get<SharedTile>(region.first<Copy>().to).region = "nowhere";
  role.first<AsRole>().role = "nobody";
  ring.first<Acquire>().ring = "unheard_of";
  std::get<GlobalTile>(tensor.first<Copy>().from).tensor = "z";
  fragment.first<Mma>().sum.fragment = "nothing";
  EXPECT_TRUE(is_refused(region.schedule, undeclared_name, "nowhere"));
  EXPECT_TRUE(is_refused(role.schedule, undeclared_name, "nobody"));
  EXPECT_TRUE(is_refused(ring.schedule, undeclared_name, "unheard_of"));
  EXPECT_TRUE(is_refused(tensor.schedule, undeclared_name, "z"));
  EXPECT_TRUE(is_refused(fragment.schedule, undeclared_name, "nothing"));

  Lowered barrier(specialised);
  barrier.op<MbarrierWait>().barrier.barrier = 9;
  EXPECT_TRUE(is_refused(barrier.program, undeclared_name, "barrier 9"));
}

TEST(Refused, AStageOutOfRange) {
  Written fixed(specialised), uneven(specialised);
  std::get<SharedTile>(fixed.first<Mma>().a).stage = 3;
  uneven.kernel.regions[1].stages = 2;
  EXPECT_TRUE(is_refused(fixed.schedule, stage_out_of_range, "a_tile"));
  EXPECT_TRUE(is_refused(uneven.schedule, stage_out_of_range, "b_tile"));
}

TEST(Refused, AWarpInTwoRolesAndAnIdleRole) {
  Written overlapping(specialised), idle(specialised);
  overlapping.kernel.roles[1].first_warp = 7;
  idle.kernel.roles.push_back({"spare", 9, 1});
  EXPECT_TRUE(is_refused(overlapping.schedule, warp_in_two_roles, "loader"));
  EXPECT_TRUE(is_refused(idle.schedule, idle_role, "spare"));
}

TEST(Refused, Budgets) {
  const std::string_view deep = "wgmma-128x128x64-w8x1-s8";
  EXPECT_TRUE(is_refused(schedule_named(deep), shared_budget, deep));
  EXPECT_TRUE(is_refused(schedule_named("mma-256x256x32-w2x2-s2"), register_budget, "math"));
  Written crowded(specialised);
  crowded.kernel.roles[1].warps = 25;
  EXPECT_TRUE(is_refused(crowded.schedule, thread_budget, specialised));
  const std::string_view wide = "wgmma-128x256x64-w8x1-s3";
  Written greedy(wide);
  greedy.kernel.roles[0].registers = 248;
  EXPECT_TRUE(is_refused(greedy.schedule, register_budget, wide));
}

TEST(Refused, FeaturesThatTheTargetLacksAreAllReported) {
  for (const std::string_view feature : {"wgmma", "TMA", "clusters"}) {
    EXPECT_TRUE(is_refused(schedule_named(paired), missing_feature, feature, "sm_80"));
  }
}

TEST(Refused, OperandsThatDoNotFitTheInstruction) {
  EXPECT_TRUE(is_refused(schedule_named("wgmma-64x60x64-w4x1-s3"), operand_mismatch, "sum"));
  EXPECT_TRUE(is_refused(schedule_named("wgmma-64x512x64-w4x1-s2"), operand_mismatch, "sum"));
  EXPECT_TRUE(is_refused(schedule_named("wgmma-32x64x64-w2x1-s3"), operand_mismatch, "sum"));
  Written exchanged(lockstep), from_shared(lockstep), other_type(lockstep);
  std::swap(exchanged.first<Mma>().a, exchanged.first<Mma>().b);
  from_shared.first<Mma>().b = SharedTile{"b_tile"};
  other_type.kernel.regions[0].dtype = DType::f16;
  EXPECT_TRUE(is_refused(exchanged.schedule, operand_mismatch, "cols"));
  EXPECT_TRUE(is_refused(from_shared.schedule, operand_mismatch, "b_tile"));
  EXPECT_TRUE(is_refused(other_type.schedule, operand_mismatch, "a_tile"));
}

TEST(Refused, IllegalSwizzles) {
  for (const int bytes : {0, 48, 256}) {
    Written written(specialised);
    written.kernel.regions[0].swizzle_bytes = bytes;
    EXPECT_TRUE(is_refused(written.schedule, illegal_swizzle, "a_tile")) << bytes;
  }
  Lowered described(specialised);
  std::get<SharedOperand>(described.op<Multiply>().b).swizzle_bytes = 64;
  EXPECT_TRUE(is_refused(described.program, illegal_swizzle, "b_tile"));
}

TEST(Refused, AccessesThatAreMisaligned) {
  Written written(specialised);
  written.schedule.interface.tensors[0].vector_bytes = 8;
  EXPECT_TRUE(is_refused(written.schedule, misaligned, "a"));
  Lowered vector(lockstep);
  Expr& k = vector.op<AsyncCopy>().from.coordinates[2];
  k = k + 1;
  EXPECT_TRUE(is_refused(vector.program, misaligned, "a"));
}

TEST(Refused, AccessesOutOfBounds) {
  Lowered shared(lockstep), unguarded(lockstep), registers(lockstep);
  Expr& offset = shared.op<LoadMatrices>().from.offset;
  offset = offset + 16;
  Expr& end = std::get<GlobalRef>(unguarded.op<Store>().to).ends[1];
  end = end + 1;
  registers.op<Multiply>().sum.word = 1;
  EXPECT_TRUE(is_refused(shared.program, out_of_bounds, "a_tile"));
  EXPECT_TRUE(is_refused(unguarded.program, out_of_bounds, "out"));
  EXPECT_TRUE(is_refused(registers.program, out_of_bounds, "sum"));
}

TEST(Refused, OutputsThatAreNotWrittenExactlyOnce) {
  Lowered never(lockstep), twice(lockstep), input(lockstep);
  never.site<Store>().remove();
  twice.site<Store>().block->push_back(Op(twice.site<Store>().op()));
  input.program.interface.tensors[2].use = Use::input;
  EXPECT_TRUE(is_refused(never.program, output_coverage, "out"));
  EXPECT_TRUE(is_refused(twice.program, output_coverage, "out"));
  EXPECT_TRUE(is_refused(input.program, output_coverage, "out"));

  Written gaps(lockstep);
  gaps.kernel.work.axes[1].tile = 128;
  EXPECT_TRUE(is_refused(gaps.schedule, output_coverage, "out"));
}

TEST(Refused, AnOrderOfKThatBreaksTheContract) {
  Written short_of_k(lockstep), misaligned_pairs(lockstep);
  Expr& count = short_of_k.first<Loop>().count;
  count = min(count, 2);
  Expr& k = std::get<GlobalTile>(misaligned_pairs.first<Copy>().from).origin[2];
  k = k ^ 32;
  EXPECT_TRUE(is_refused(short_of_k.schedule, k_order, "out"));
  EXPECT_TRUE(is_refused(misaligned_pairs.schedule, k_order, "mma_bf16"));

  // The two halves of each step change places, in both operands: the same sum in another order.
  Lowered exchanged(lockstep);
  for (const int operand : {0, 1}) {
    Expr& offset = exchanged.op<LoadMatrices>(operand).from.offset;
    offset = offset ^ 32;
  }
  EXPECT_TRUE(is_refused(exchanged.program, k_order, "mma_bf16"));

  EXPECT_TRUE(is_refused(schedule_named(lockstep), k_order, "sum", "sm_80")) << "another matrix unit";
}

TEST(Refused, PiecesThatAreAddedInARowInsteadOfATree) {
  Schedule schedule = schedule_named("mma-64x64x32-w2x2-s3-split", 4);
  Map& fold = *find_statement<Map>(schedule.kernels[1].body);
  const auto piece = [&](int index) {
    const Expr value = element_of(schedule.interface, 5,
                                  {variable(2), variable(0) + builtin(Fn::row), variable(1) + builtin(Fn::col), index});
    return select(less(index, schedule.interface.tensors[5].extents[3]), value, real(0));
  };
  fold.value = (piece(0) + piece(1)) + (piece(2) + piece(3));
  EXPECT_EQ(verify(schedule, find_target("sm_90a")).findings.text(), "");
  fold.value = piece(0) + piece(1) + piece(2) + piece(3);
  EXPECT_TRUE(is_refused(schedule, k_order, "k_pieces"));
}

TEST(Refused, ReadsBeforeWrites) {
  Lowered unfilled(lockstep), unset(lockstep), unpublished(lockstep);
  unfilled.site<AsyncCopy>().remove();
  unset.site<SetRegister>().remove();
  unpublished.site<Barrier>().remove();
  EXPECT_TRUE(is_refused(unfilled.program, read_before_write, "a_tile"));
  EXPECT_TRUE(is_refused(unset.program, read_before_write, "out"));
  EXPECT_TRUE(is_refused(unpublished.program, read_before_write, "a_tile"));
}

TEST(Refused, OverwritesAcrossTheBackEdgeOfALoop) {
  // With one stage, the first barrier publishes a step and the second lets the next step overwrite it.
  Lowered next_step("mma-64x64x32-w2x2-s1");
  next_step.site<Barrier>(1).remove();
  EXPECT_TRUE(is_refused(next_step.program, overwrite_race, "a_tile"));
  Lowered next_piece(lockstep, 2);
  next_piece.site<Barrier>(1).remove();
  EXPECT_TRUE(is_refused(next_piece.program, overwrite_race, "a_tile"));
}

TEST(Refused, ABarrierNarrowerThanItsHandOff) {
  Lowered block(lockstep), start(paired), end(paired);
  block.op<Barrier>().scope = Scope::warp;
  start.op<Barrier>().scope = Scope::block;
  end.op<Barrier>(-1).scope = Scope::block;
  EXPECT_TRUE(is_refused(block.program, barrier_scope, "a_tile"));
  EXPECT_TRUE(is_refused(start.program, barrier_scope, "operands_full"));
  EXPECT_TRUE(is_refused(end.program, barrier_scope, "operands_empty"));
}

TEST(Refused, Deadlock) {
  Lowered unreleased(specialised), divergent(lockstep);
  unreleased.site<MbarrierArrive>().remove();
  divergent.site<Barrier>().op() = {If{equal(builtin(Fn::warp), 0), {{Barrier{Scope::block}}}, {}}};
  EXPECT_TRUE(is_refused(unreleased.program, deadlock, "operands_empty"));
  EXPECT_TRUE(is_refused(divergent.program, deadlock, "math"));
}

TEST(Refused, WrongCounts) {
  for (const int error : {-1, 1}) {
    Lowered arrivals(specialised), bytes(specialised);
    arrivals.op<MbarrierInit>(1).arrivals += error;
    bytes.op<MbarrierArrive>(-1).expected_bytes += 16 * error;
    EXPECT_TRUE(is_refused(arrivals.program, arrival_count, "operands_empty")) << error;
    EXPECT_TRUE(is_refused(bytes.program, byte_count, "operands_full")) << error;
  }
}

TEST(Refused, MissingFences) {
  Lowered initialised(specialised), registers(specialised), proxy(specialised);
  initialised.site<Fence>(0).remove();
  registers.site<Fence>(1).remove();
  proxy.site<Fence>(2).remove();
  EXPECT_TRUE(is_refused(initialised.program, missing_fence, "operands_full"));
  EXPECT_TRUE(is_refused(registers.program, missing_fence, "sum"));
  EXPECT_TRUE(is_refused(proxy.program, missing_fence, "out_tile"));
}

TEST(Refused, UsesBeforeAnAsynchronousOperationRetires) {
  Lowered slot(specialised), accumulator(specialised), staging(specialised), copied(lockstep);
  ++slot.op<Wait>(0).pending;
  ++accumulator.op<Wait>(1).pending;
  ++staging.op<Wait>(2).pending;
  ++copied.op<Wait>().pending;
  EXPECT_TRUE(is_refused(slot.program, unretired_use, "a_tile"));
  EXPECT_TRUE(is_refused(accumulator.program, unretired_use, "sum"));
  EXPECT_TRUE(is_refused(staging.program, unretired_use, "out_tile"));
  EXPECT_TRUE(is_refused(copied.program, unretired_use, "a_tile"));
}

TEST(Refused, ALoopThatTheVerifierCannotTakeRoundItsRing) {
  Written written(lockstep);
  Expr& count = written.first<Loop>().count;
  count = count / 1024;
  EXPECT_TRUE(is_refused(written.schedule, malformed, "k"));
}

TEST(Refused, TouchingMemoryWhileAnEarlierLaunchMayRun) {
  Lowered stores(early), loads(early), in_a_branch(early), not_constant(eager), never(early);
  stores.site<AwaitEarlierLaunches>(0).remove();
  loads.site<AwaitEarlierLaunches>(1).remove();
  in_a_branch.site<AwaitEarlierLaunches>().op() = {If{equal(builtin(Fn::warp), 0), {{AwaitEarlierLaunches{}}}, {}}};
  for (GlobalTensor& tensor : not_constant.program.interface.tensors) tensor.is_constant = false;
  for (int role = 0; role < 2; ++role) never.site<AwaitEarlierLaunches>().remove();
  EXPECT_TRUE(is_refused(stores.program, missing_fence, "out"));
  EXPECT_TRUE(is_refused(loads.program, missing_fence, "a"));
  EXPECT_TRUE(is_refused(in_a_branch.program, missing_fence, "out"));
  EXPECT_TRUE(is_refused(not_constant.program, missing_fence, "b"));
  EXPECT_TRUE(is_refused(never.program, missing_fence, early));
}

TEST(Refused, EveryFindingIsReturned) {
  Written written("wgmma-128x128x64-w8x1-s8");
  written.kernel.roles.push_back({"spare", 9, 1});
  written.first<MmaWait>().pending = 2;
  Expr& count = written.first<Loop>().count;
  count = min(count, 5);
  std::set<Fault> faults;
  const Verification verification = verify(written.schedule, find_target("sm_90a"));
  for (const Finding& finding : verification.findings.all()) faults.insert(finding.fault);
  for (const Fault fault : {shared_budget, idle_role})
    EXPECT_TRUE(faults.contains(fault)) << verification.findings.text();
  EXPECT_GE(faults.size(), 3) << verification.findings.text();
}

TEST(Emitter, ANameCannotInjectSource) {
  Written written(lockstep);
  const std::string name = "x\"); } \n#error */ //";
  written.kernel.name = written.kernel.variables[0] = written.schedule.interface.scalars[0].name = name;
  const Verification verification = verify(written.schedule, find_target("sm_90a"));
  ASSERT_TRUE(verification.verified.has_value());
  EXPECT_EQ(emit_source(verification.verified.value()).find("#error"), std::string::npos);  // NOLINT(*-optional-access)
}

static_assert(!std::is_constructible_v<Verified, std::shared_ptr<const Program>, const Target&>,
              "only the verifier makes what the emitter accepts");

}  // namespace
}  // namespace samebit::ir
