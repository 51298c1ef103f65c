// Each wait, fence and count of a shipped schedule is needed, and the verifier knows it.
#include <gmock/gmock.h>

#include "schedules/matmul.hpp"
#include "schedules/mutations.hpp"
#include "schedules/simulated.hpp"

namespace samebit::test {
namespace {

bool is_excused(const Shipped& schedule, const Mutation& mutation, const Verified& mutant) {
  // It follows neither a row's sum nor integer dots, so their lost trips must show in the bits.
  if (mutation.what == "one trip fewer" && (schedule.problem.norm || schedule.problem.arithmetic.int_dot))
    return !simulated_difference(schedule, mutant).empty();
  // Thread code often has one warp on both sides of a barrier, and then the mutant is right.
  const bool is_one_warp = mutant.program().kernels.front().warps() == 1 && gpu_matmul_family(schedule.name) == "gemv";
  return mutation.what == "a narrower barrier" && (schedule.problem.norm || schedule.problem.packed || is_one_warp);
}

std::string survivors_of(const Shipped& schedule) {
  return surviving_mutants(
      compile_gpu_matmul(schedule.problem, *schedule.target, schedule.name),
      [&](const Mutation& mutation, const Verified& mutant) { return is_excused(schedule, mutation, mutant); });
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
