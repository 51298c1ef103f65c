// A cooperative matrix's layout is the device's secret, so a program that counts on one must be refused.
#include <gmock/gmock.h>

#include "compiler/verify/verify.hpp"
#include "ops/matmul_spec.hpp"
#include "schedules/matmul.hpp"
#include "support/programs.hpp"

namespace samebit::ir {
namespace {

using ::testing::HasSubstr;

class Opacity : public ::testing::Test {
 protected:
  template <class Kind>
  test::Site first() {
    const std::vector<test::Site> sites = test::sites_of(program);
    return *std::ranges::find_if(sites,
                                 [](const test::Site& site) { return std::holds_alternative<Kind>(site.op().kind); });
  }
  template <class Kind>
  Kind& first_op() {
    return std::get<Kind>(first<Kind>().op().kind);
  }
  [[nodiscard]] std::string findings() const { return verify(program, target).findings.text(); }

  const Target& target = find_target("vulkan");
  Program program =
      compile_gpu_matmul(problem_of(target, {.m = 64, .n = 64, .k = 64, .a = DType::f16, .b = DType::f16}), target,
                         "coop-32x32x32-w1x1-s1-i16x16x16")
          .program();
};

TEST_F(Opacity, TheUnchangedProgramPasses) { EXPECT_EQ(findings(), ""); }

TEST_F(Opacity, NoElementIsReadByItsIndex) {
  first_op<Store>().words[0] = as_bits({Fn::register_word, Type::f32, first_op<Multiply>().sum.array, {3}});
  EXPECT_THAT(findings(), HasSubstr("can be indexed only through shared memory"));
}

TEST_F(Opacity, NoElementIsSetByItsPlace) {
  first_op<SetRegister>().value = as_real(builtin(Fn::lane));
  EXPECT_THAT(findings(), HasSubstr("all its elements must be set alike"));
}

TEST_F(Opacity, OperandsKeepTheirSides) {
  std::swap(first_op<Multiply>().a, first_op<Multiply>().b);
  EXPECT_THAT(findings(), HasSubstr("another instruction's matrices"));
}

TEST_F(Opacity, AnOperandIsNeverStored) {
  first_op<MoveMatrix>().stores = true;
  EXPECT_THAT(findings(), HasSubstr("only a sum can be stored"));
}

TEST_F(Opacity, NoProductButWgmmaIgnoresItsSum) {
  first_op<Multiply>().from_zero = true;
  EXPECT_THAT(findings(), HasSubstr(name_of(Fault::operand_mismatch)));
}

TEST_F(Opacity, RowsAreWholeVectors) {
  program.kernels[0].regions[first_op<MoveMatrix>().shared.region].padding_bytes = 8;
  EXPECT_THAT(findings(), HasSubstr("rows of whole 16-byte vectors"));
}

TEST_F(Opacity, AMatrixLoadedTheWrongWayRoundBreaksTheOrder) {
  first_op<MoveMatrix>().transposed ^= true;
  EXPECT_THAT(findings(), HasSubstr(name_of(Fault::k_order)));
}

}  // namespace
}  // namespace samebit::ir
