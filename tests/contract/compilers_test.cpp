// Builds the contracts again, with a user's CXXFLAGS before the project's own options as CMake would put them.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "base/files.hpp"
#include "contract/cases/golden.hpp"
#include "toolchains.hpp"

namespace samebit {
namespace {

// One translation unit is quicker to build, and gives the optimiser more to rearrange.
constexpr std::string_view reference_sources =
    "-include base/number.cpp -include base/digest.cpp -include base/hash.cpp "
    "$(printf -- '-include %s ' src/contract/{contract,matmul,int_dot_sum,packed_*,row_reference,row_ops}.cpp "
    "src/contract/{attention,conv}{,_reference}.cpp "
    "tests/contract/cases/{inputs,attention_inputs,conv_inputs,golden}.cpp) "
    "tests/contract/cases/print_hashes.cpp";
constexpr std::string_view back_end_sources =
    "-DSAMEBIT_HASH_CPU_BACK_END src/base/{number,digest,hash}.cpp src/contract/*.cpp "
    "$(ls src/backends/cpu/*.cpp | grep -v cpu_backend) "
    "tests/contract/cases/{inputs,attention_inputs,conv_inputs,golden,print_hashes}.cpp";
constexpr std::string_view reckless = "-Ofast -ffast-math -ffp-contract=fast -march=native";

void expect_golden_hashes(std::string_view compiler, std::string_view flags, std::string_view sources) {
  if (compiler.ends_with("NOTFOUND")) GTEST_SKIP() << "this compiler is not installed";
  const std::string stem = fmt::format("{}samebit-hashes-{}", testing::TempDir(), getpid());
  publish_file(stem + ".sh", {fmt::format("'{0}' -std=c++20 {1} {2} -w {3} {4} -pthread -o '{5}' && '{5}' > '{5}.txt'",
                                          compiler, flags, project_options, sources, project_libraries, stem)});
  EXPECT_EQ(std::system(fmt::format("bash '{}.sh'", stem).c_str()), 0);
  EXPECT_EQ(read_small_file(stem + ".txt", 1 << 20).value_or("no output"), cases::golden_contract_hashes());
  for (const char* suffix : {"", ".sh", ".txt"}) std::filesystem::remove(stem + suffix);
}

TEST(SlowOtherBuilds, GccUnoptimised) { expect_golden_hashes(gcc_path, "-O0", reference_sources); }
TEST(OtherBuilds, GccWithFastMath) { expect_golden_hashes(gcc_path, reckless, reference_sources); }
TEST(OtherBuilds, ClangForThisProcessor) { expect_golden_hashes(clang_path, "-O3 -march=native", reference_sources); }
TEST(SlowOtherBuilds, BackEndByGccWithFastMath) { expect_golden_hashes(gcc_path, reckless, back_end_sources); }
TEST(SlowOtherBuilds, BackEndByClangWithFastMath) { expect_golden_hashes(clang_path, reckless, back_end_sources); }

}  // namespace
}  // namespace samebit
