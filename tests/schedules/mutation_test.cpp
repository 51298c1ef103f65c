// Each wait, fence and count of a shipped schedule is needed, and the verifier knows it.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compiler/verify/verify.hpp"
#include "schedules/matmul.hpp"
#include "schedules/simulated.hpp"
#include "support/programs.hpp"

namespace samebit::test {
namespace {

struct Mutation {
  std::string what;
  std::optional<ir::Op> replacement;
};

/// A wait for fewer operations, or a wider barrier, is still right. So only the unsafe direction of those is tried.
std::vector<Mutation> mutations_of(const ir::Op& op) {
  using List = std::vector<Mutation>;
  const auto changed = [](const auto& kind, const char* what, const auto& change) {
    auto copy = kind;
    change(copy);
    return Mutation{what, ir::Op{copy}};
  };
  return std::visit(
      ir::Overloaded{[&](const ir::Wait& kind) -> List {
                       return {{"no wait"}, changed(kind, "one more in flight", [](auto& wait) { ++wait.pending; })};
                     },
                     [](const ir::Commit&) -> List { return {{"no commit"}}; },
                     [](const ir::Fence&) -> List { return {{"no fence"}}; },
                     [](const ir::Advance&) -> List { return {{"a counter that stands still"}}; },
                     [&](const ir::Barrier& kind) -> List {
                       if (kind.scope == ir::Scope::warp) return {{"no warp barrier"}};
                       const ir::Scope narrower = kind.scope == ir::Scope::cluster ? ir::Scope::block : ir::Scope::warp;
                       return {{"no barrier"}, {"a narrower barrier", ir::Op{ir::Barrier{narrower}}}};
                     },
                     [&](const ir::MbarrierInit& kind) -> List {
                       return {{"no initialisation"},
                               changed(kind, "one arrival more", [](auto& init) { ++init.arrivals; }),
                               changed(kind, "one arrival fewer", [](auto& init) { --init.arrivals; })};
                     },
                     [&](const ir::MbarrierArrive& kind) -> List {
                       return {{"no arrival"},
                               changed(kind, "more bytes", [](auto& arrival) { arrival.expected_bytes += 16; }),
                               changed(kind, "fewer bytes", [](auto& arrival) { arrival.expected_bytes -= 16; })};
                     },
                     [&](const ir::MbarrierWait& kind) -> List {
                       return {{"no mbarrier wait"},
                               changed(kind, "the other parity", [](auto& wait) { wait.parity = wait.parity ^ 1; }),
                               changed(kind, "a fixed parity", [](auto& wait) { wait.parity = 0; })};
                     },
                     [&](const ir::For& kind) -> List {
                       if (kind.unrolled) return {};
                       return {changed(kind, "one trip fewer", [](auto& loop) { loop.end = loop.end - 1; })};
                     },
                     [](const auto&) { return List{}; }},
      op.kind);
}

bool is_excused(const Shipped& schedule, const Mutation& mutation, const Verified& mutant) {
  // It follows neither a row's sum nor integer dots, so their lost trips must show in the bits.
  if (mutation.what == "one trip fewer" && (schedule.problem.norm || schedule.problem.arithmetic.int_dot))
    return !simulated_difference(schedule, mutant).empty();
  // Thread code often has one warp on both sides of a barrier, and then the mutant is right.
  const bool is_one_warp = mutant.program().kernels.front().warps() == 1 && gpu_matmul_family(schedule.name) == "gemv";
  return mutation.what == "a narrower barrier" && (schedule.problem.norm || schedule.problem.packed || is_one_warp);
}

std::string survivors_of(const Shipped& schedule) {
  ir::Program original = compile_gpu_matmul(schedule.problem, *schedule.target, schedule.name).program();
  const std::vector<Site> sites = sites_of(original);
  std::string survivors;
  int tried = 0;
  for (std::size_t index = 0; index < sites.size(); ++index) {
    for (const Mutation& mutation : mutations_of(sites[index].op())) {
      ir::Program mutant = original;
      const Site site = sites_of(mutant)[index];
      if (mutation.replacement) {
        site.op() = *mutation.replacement;
      } else {
        site.remove();
      }
      ++tried;
      const auto verified = verify(std::move(mutant), *schedule.target).verified;
      if (!verified || is_excused(schedule, mutation, *verified)) continue;
      survivors += fmt::format("op {} with {} is accepted; ", index, mutation.what);
    }
  }
  return tried < 3 ? "there is next to nothing to mutate" : survivors;
}

TEST(Mutation, EveryMutantOfEachStructureIsRefused) {
  EXPECT_THAT(failures_of(one_of_each_structure(), survivors_of), ::testing::IsEmpty());
}

TEST(Mutation, SoIsEveryMutantOfEachFusedStructure) {
  EXPECT_THAT(failures_of(one_of_each_structure(all_fused()), survivors_of), ::testing::IsEmpty());
}

TEST(SlowMutation, EveryMutantOfEveryScheduleIsRefused) {
  EXPECT_THAT(failures_of(all_shipped(), survivors_of), ::testing::IsEmpty());
}

}  // namespace
}  // namespace samebit::test
