#include "conformance/conformance.hpp"

#include "conformance/attention.hpp"
#include "conformance/conv.hpp"
#include "metal/shim/backend.hpp"

namespace samebit::test {

INSTANTIATE_TEST_SUITE_P(Metal, Matmul, ::testing::Values(DeviceUnderTest{.name = metal_shim(), .light = true}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(SlowMetal, Matmul, ::testing::Values(DeviceUnderTest{metal_shim()}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Metal, RowOps, ::testing::Values(DeviceUnderTest{.name = metal_shim(), .light = true}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(SlowMetal, RowOps, ::testing::Values(DeviceUnderTest{metal_shim()}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Metal, AttentionFaults,
                         ::testing::Values(DeviceUnderTest{.name = metal_shim(), .light = true}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(SlowMetal, Attention, ::testing::Values(DeviceUnderTest{metal_shim()}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(SlowMetal, AppendKv, ::testing::Values(DeviceUnderTest{metal_shim()}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Metal, ConvBasics, ::testing::Values(DeviceUnderTest{.name = metal_shim(), .light = true}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(SlowMetal, Conv, ::testing::Values(DeviceUnderTest{.name = metal_shim(), .light = true}),
                         ::testing::PrintToStringParamName());

}  // namespace samebit::test
