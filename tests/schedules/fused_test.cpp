// Packed weights, leading norms and GEMV give the reference's bits under every structure of schedule.
#include <gmock/gmock.h>

#include "schedules/matmul.hpp"
#include "schedules/simulated.hpp"

namespace samebit::test {
namespace {

std::string difference_of(const Shipped& schedule) {
  return simulated_difference(schedule, compile_gpu_matmul(schedule.problem, *schedule.target, schedule.name));
}

TEST(Fused, EachStructureGivesTheReferencesBits) {
  EXPECT_THAT(failures_of(one_of_each_structure(all_fused()), difference_of), ::testing::IsEmpty());
}

TEST(SlowFused, EveryScheduleGivesTheReferencesBits) {
  EXPECT_THAT(failures_of(all_fused(), difference_of), ::testing::IsEmpty());
}

}  // namespace
}  // namespace samebit::test
