#include <algorithm>
#include <fstream>
#include <future>
#include <thread>

#include "backends/cuda/driver.hpp"
#include "base/abandon.hpp"
#include "cuda/with_nvrtc.hpp"
#include "support/environment.hpp"
#include "support/errors.hpp"

namespace samebit::cuda {
namespace {

using test::fails_with;
using test::ScopedVariable;
using Files = std::vector<std::string>;

TEST(Loading, AMissingOrWrongDriverIsNamed) {
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "no NVIDIA driver was found (libabsent.so.1",
                         [] { load_driver("libabsent.so.1"); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "too old: it lacks cuInit", [] { load_driver("libm.so.6"); }));
}

TEST(Loading, AMissingOrWrongNvrtcIsNamed) {
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "NVRTC, which was not found (libabsent.so.13", [] {
    Nvrtc(Files{"libabsent.so.13", "libabsent.so.12"});
  }));
  EXPECT_TRUE(
      fails_with(ErrorKind::unsupported, "lacks nvrtcVersion; set SAMEBIT_NVRTC", [] { Nvrtc(Files{"libm.so.6"}); }));
}

TEST(Loading, NvrtcIsSoughtOnTheLoadersPathThenInTheToolkit) {
  const ScopedVariable chosen("SAMEBIT_NVRTC", nullptr), home("CUDA_HOME", "/kit"), path("CUDA_PATH", nullptr);
  EXPECT_EQ(nvrtc_search_list(12),
            (Files{"libnvrtc.so.12", "/kit/lib64/libnvrtc.so.12", "/kit/lib/libnvrtc.so.12",
                   "/usr/local/cuda/lib64/libnvrtc.so.12", "/usr/local/cuda/lib/libnvrtc.so.12"}));
}

TEST(Loading, ThePythonPackagePrefersTheNewestWheelThatTheDriverCanLoad) {
  const ScopedVariable unset("SAMEBIT_NVRTC", nullptr);
  const test::TemporaryFolder site;
  const std::filesystem::path package = site.path() / "samebit";
  EXPECT_EQ(nvrtc_search_list(13, package).front(), "libnvrtc.so.13");

  const auto install = [&](const std::string& name) {
    const std::filesystem::path file = site.path() / "nvidia" / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file).flush();
    return file.string();
  };
  const std::string cu13 = install("cu13/lib/libnvrtc.so.13");
  EXPECT_EQ(nvrtc_search_list(12, package).front(), "libnvrtc.so.12");

  const std::string cu12 = install("cuda_nvrtc/lib/libnvrtc.so.12");
  const Files all = nvrtc_search_list(13, package);
  EXPECT_EQ(Files(all.begin(), all.begin() + 3), (Files{cu13, cu12, "libnvrtc.so.13"}));
  EXPECT_EQ(nvrtc_search_list(12, package).front(), cu12);
  EXPECT_EQ(nvrtc_search_list(13, site.path() / "bin").front(), "libnvrtc.so.13");

  const ScopedVariable chosen("SAMEBIT_NVRTC", "/kit/libnvrtc.so");
  EXPECT_EQ(nvrtc_search_list(13, package), Files{"/kit/libnvrtc.so"});
}

TEST(Loading, ANamedNvrtcReplacesTheSearch) {
  const test::TemporaryFolder folder;
  const ScopedVariable by_folder("SAMEBIT_NVRTC", folder.path().c_str());
  EXPECT_EQ(nvrtc_search_list(13), (Files{folder.path() / "libnvrtc.so.13", folder.path() / "libnvrtc.so.12"}));
  const ScopedVariable by_file("SAMEBIT_NVRTC", "/kit/libnvrtc.so");
  EXPECT_EQ(nvrtc_search_list(13), Files{"/kit/libnvrtc.so"});
}

using Compiler = test::WithNvrtc;

const std::string two_kernels = R"(
extern "C" __global__ void plain(float* x) { x[0] = x[1] * x[2] + x[3]; }
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float* x) {
  float live[64];
#pragma unroll
  for (int j = 0; j < 64; ++j) live[j] = x[j];
#pragma unroll
  for (int j = 0; j < 64; ++j) x[j] = live[63 - j];
}
)";

TEST_F(Compiler, ReportsEachKernelsResources) {
  Compilation compiled = nvrtc().compile(two_kernels, "sm_90a");
  EXPECT_TRUE(compiled.cubin.starts_with("\177ELF"));
  ASSERT_EQ(compiled.kernels.size(), 2) << compiled.log;
  std::ranges::sort(compiled.kernels, {}, &KernelResources::entry);
  const KernelResources &crowded = compiled.kernels[0], &plain = compiled.kernels[1];
  EXPECT_EQ(plain.entry, "plain");
  EXPECT_GT(plain.registers, 0);
  EXPECT_EQ(plain.stack_bytes + plain.spill_bytes, 0);
  EXPECT_EQ(crowded.registers, 32);
  EXPECT_GT(crowded.stack_bytes, 0);
  EXPECT_GT(crowded.spill_bytes, 0);
}

TEST_F(Compiler, NeverFusesAMultiplyAndAnAdd) {
  const auto cubin_of = [](const std::string& value) {
    return nvrtc().compile("extern \"C\" __global__ void f(float* x) { x[0] = " + value + "; }", "sm_80").cubin;
  };
  EXPECT_NE(cubin_of("x[1] * x[2] + x[3]"), cubin_of("fmaf(x[1], x[2], x[3])"));
  EXPECT_EQ(cubin_of("x[1] * x[2] + x[3]"), cubin_of("__fadd_rn(__fmul_rn(x[1], x[2]), x[3])"));
}

TEST_F(Compiler, ARefusalQuotesTheLog) {
  EXPECT_TRUE(fails_with(ErrorKind::device, "\"missing\" is undefined",
                         [] { (void)nvrtc().compile("__global__ void f() { missing(); }", "sm_80"); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::unsupported, "does not know sm_1", [] { (void)nvrtc().compile(two_kernels, "sm_1"); }));
}

TEST_F(Compiler, ThreadsGetTheSameCubin) {
  const auto compile = [] { return nvrtc().compile(two_kernels, "sm_89").cubin; };
  auto other = std::async(std::launch::async, compile);
  const std::string ours = compile();
  EXPECT_EQ(ours, other.get());
}

TEST(SourceHash, CoversSourceAndTarget) {
  EXPECT_EQ(hash_of_source("a", "sm_80"), hash_of_source("a", "sm_80"));
  EXPECT_NE(hash_of_source("a", "sm_80"), hash_of_source("b", "sm_80"));
  EXPECT_NE(hash_of_source("a", "sm_80"), hash_of_source("a", "sm_89"));
}

TEST_F(Compiler, GivesUpPartWayAndCompilesAgainAfterwards) {
  const std::string cubin = nvrtc().compile(two_kernels, "sm_80").cubin;
  for (const int last : {1, 2, 3}) {
    int asked = 0;
    EXPECT_THROW((void)nvrtc().compile(two_kernels, "sm_80", [&] { return ++asked == last; }), GaveUp) << last;
  }
  const GiveUp never = [] { return false; };
  EXPECT_EQ(nvrtc().compile(two_kernels, "sm_80", never).cubin, cubin);
  EXPECT_THROW((void)nvrtc().compile("no program", "sm_80", never), Error);
}

TEST(AbandonedWork, IsNotWaitedForUntilTheProcessExits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto abandon_and_exit = [] {
    static std::atomic<bool> caller_went_on = false;
    const auto work = [](const GiveUp& abandoned) {
      while (!abandoned() || !caller_went_on) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      std::fputs("the work ended", stderr);
    };
    EXPECT_THROW(run_or_abandon(work, [] { return true; }), GaveUp);
    caller_went_on = true;
    std::exit(0);
  };
  EXPECT_EXIT(abandon_and_exit(), ::testing::ExitedWithCode(0), "the work ended");
}

}  // namespace
}  // namespace samebit::cuda
