#include "schedules/append_kv.hpp"

#include "cuda/with_nvrtc.hpp"

namespace samebit::test {
namespace {

AppendProblem problem_with(DType dtype, int vector_bytes, unsigned tensors) {
  return {dtype, vector_bytes, (tensors & 1U) != 0, (tensors & 2U) != 0, (tensors & 4U) != 0, (tensors & 8U) != 0};
}

TEST(AppendKvKernels, EachPassesTheVerifier) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (int vector_bytes = size_of(dtype); vector_bytes <= 16; vector_bytes *= 2) {
      for (unsigned tensors = 0; tensors < 16; ++tensors)
        EXPECT_NO_THROW(compile_gpu_append_kv(problem_with(dtype, vector_bytes, tensors), find_target("sm_90a")));
    }
  }
}

using AppendKvSource = WithNvrtc;

TEST_F(AppendKvSource, CompilesAtEveryWidth) {
  for (const int vector_bytes : {2, 4, 8, 16}) {
    const AppendProblem problem = problem_with(DType::bf16, vector_bytes, vector_bytes == 4 ? 0 : 15);
    const std::string source = emit_source(compile_gpu_append_kv(problem, find_target("sm_90a")));
    EXPECT_FALSE(cuda::nvrtc().compile(source, "sm_90a").cubin.empty());
  }
}

}  // namespace
}  // namespace samebit::test
