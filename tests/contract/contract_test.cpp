#include "contract/contract.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "base/files.hpp"
#include "contract/cases/golden.hpp"
#include "contract/cases/h100.hpp"
#include "samebit/error.hpp"

namespace samebit {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr Arithmetic fma_f32{Contract::fma, Format::f32};
constexpr Arithmetic hopper{Contract::mma_hopper, Format::bf16};
constexpr Arithmetic ampere{Contract::mma_ampere, Format::bf16};

struct Product {
  int k;
  float a, b = 1;
};

// The bits of a sum whose other products are zero.
std::uint32_t sum_of(const Arithmetic& arithmetic, int k, const std::vector<Product>& products) {
  std::vector<float> a(k), b(k);
  for (const Product& product : products) {
    a.at(product.k) = product.a;
    b.at(product.k) = product.b;
  }
  return bits_of(dot(arithmetic, a.data(), b.data(), k));
}

TEST(Contract, KeepsItsGoldenHashes) {
  const auto attention = [](const AttentionCall& call) { reference_attention(call); };
  EXPECT_EQ(cases::contract_hashes(reference_matmul, attention, reference_conv), cases::golden_contract_hashes());
}

TEST(Contract, NamesRoundTrip) {
  for (const Contract contract : all_contracts) EXPECT_EQ(parse_contract(name_of(contract)), contract);
  EXPECT_THROW(parse_contract("mma"), Error);
  EXPECT_THROW(matrix_unit(Contract::mma_hopper, Format::f32), Error);
}

// a, b, c, and what fma.rn.ftz.f32 and mul.rn.ftz.f32 made of them on an H100.
TEST(Flushing, EqualsWhatAnH100GaveAroundTheLeastNormalNumber) {
  const Reals reals{.flushing = true};
  for (const auto& [a, b, c, fused, product] :
       std::vector<std::array<std::uint32_t, 5>>{{0xA5800000, 0x0D800000, 0x00800000, 0x00800000, 0x80000000},
                                                 {0xA6000000, 0x0D800000, 0x00800000, 0x00800000, 0x80000000},
                                                 {0xA6400000, 0x0D800000, 0x00800000, 0x00000000, 0x80000000},
                                                 {0xA6800000, 0x0D800000, 0x00800000, 0x00000000, 0x80000000},
                                                 {0x3F7FFFFF, 0x00800000, 0x00000000, 0x00000000, 0x00000000},
                                                 {0x3F7FFFFE, 0x00800001, 0x00000000, 0x00800000, 0x00800000},
                                                 {0xBF000000, 0x00800000, 0x00000000, 0x80000000, 0x80000000},
                                                 {0x00000001, 0x7F800000, 0x00000000, 0x7FFFFFFF, 0x7FFFFFFF},
                                                 {0x80000001, 0x3F800000, 0x80000001, 0x80000000, 0x80000000}}) {
    EXPECT_EQ(encode(DType::f32, reals.fma(float_of(a), float_of(b), float_of(c))), fused) << std::hex << a;
    EXPECT_EQ(encode(DType::f32, reals.multiply(float_of(a), float_of(b))), product) << std::hex << a;
  }
}

TEST(Flushing, LeavesAMatrixUnitsChainAloneButNotTheTreeOfPieces) {
  const std::vector<Product> tiny{{0, 0x1p-70F, 0x1p-60F}};
  EXPECT_EQ(sum_of({Contract::mma_hopper_ftz, Format::bf16}, 64, tiny), bits_of(0x1p-130F));
  EXPECT_EQ(sum_of({Contract::mma_hopper_ftz, Format::bf16, 2}, 64, tiny), 0);
  EXPECT_EQ(sum_of({Contract::mma_hopper, Format::bf16, 2}, 64, tiny), bits_of(0x1p-130F));
  EXPECT_EQ(sum_of({Contract::fma_ftz, Format::bf16}, 64, tiny), 0);
}

TEST(MmaHopper, EqualsEveryOutputCapturedFromAnH100) {
  const cases::H100Comparison comparison = cases::compare_with_h100(reference_matmul);
  EXPECT_EQ(comparison.outputs, 31488);
  EXPECT_EQ(comparison.mismatches, (std::map<std::string, int>{}));
}

TEST(MmaHopper, IsTheOnlyContractThatDoes) {
  for (const Contract other : {Contract::fma, Contract::mma_ampere}) {
    EXPECT_GT(cases::compare_with_h100(reference_matmul, other).mismatches["bf16.long"], 100);
  }
}

TEST(Fma, RoundsOncePerProductInAscendingOrder) {
  EXPECT_EQ(sum_of(fma_f32, 2, {{0, -1}, {1, 1 + 0x1p-23F, 1 - 0x1p-23F}}), bits_of(-0x1p-46F));
  EXPECT_EQ(sum_of(fma_f32, 3, {{0, 0x1p24F}, {1, 1}, {2, 1}}), bits_of(0x1p24F));
  EXPECT_EQ(sum_of(fma_f32, 3, {{0, 1}, {1, 1}, {2, 0x1p24F}}), bits_of(0x1p24F + 2));
  EXPECT_EQ(sum_of(fma_f32, 1, {{0, 0x1p-100F, 0x1p-49F}}), 1U);
}

TEST(MatrixUnit, KeepsItsFractionBitsBelowTheLargestTerm) {
  const auto survivor = [](const Arithmetic& unit, float small) {
    return sum_of(unit, 3, {{0, 1}, {1, -1}, {2, small}});
  };
  EXPECT_EQ(survivor(hopper, 0x1.8p-25F), bits_of(0x1p-25F));
  EXPECT_EQ(survivor(hopper, -0x1.8p-25F), bits_of(-0x1p-25F));
  EXPECT_EQ(survivor(ampere, 0x1.8p-25F), 0U);
  EXPECT_EQ(survivor(ampere, -0x1.8p-24F), bits_of(-0x1p-24F));
}

TEST(MatrixUnit, DoesNotRenormaliseProducts) {
  // 1.5 * 1.5 counts as having the exponent 0, so the small term survives beside it, but not beside 2.25 * 1.
  EXPECT_EQ(sum_of(ampere, 3, {{0, 1.5F, 1.5F}, {1, -1.5F, 1.5F}, {2, 0x1p-24F}}), bits_of(0x1p-24F));
  EXPECT_EQ(sum_of(ampere, 3, {{0, 2.25F}, {1, -2.25F}, {2, 0x1p-24F}}), 0U);
}

TEST(MatrixUnit, BlocksHaveTheirLength) {
  for (const auto& [unit, block] : {std::pair{hopper, 16},
                                    {{Contract::mma_hopper, Format::f16}, 16},
                                    {{Contract::mma_hopper, Format::tf32}, 8},
                                    {ampere, 8},
                                    {{Contract::mma_ampere, Format::f16}, 8},
                                    {{Contract::mma_ampere, Format::tf32}, 4}}) {
    // The small term is lost in the block where the large ones cancel, and kept in the next.
    EXPECT_EQ(sum_of(unit, 32, {{0, 1024, 1024}, {1, -1024, 1024}, {block - 1, 0x1p-10F}}), 0U);
    EXPECT_EQ(sum_of(unit, 32, {{0, 1024, 1024}, {1, -1024, 1024}, {block, 0x1p-10F}}), bits_of(0x1p-10F));
  }
}

TEST(MatrixUnit, TruncatesTheSumTowardZero) {
  EXPECT_EQ(sum_of(ampere, 2, {{0, 1}, {1, 0x1.8p-23F}}), bits_of(1 + 0x1p-23F));
  EXPECT_EQ(sum_of(ampere, 2, {{0, -1}, {1, -0x1.8p-23F}}), bits_of(-1 - 0x1p-23F));
  EXPECT_EQ(sum_of(ampere, 1, {{0, -0x1p-100F, 0x1p-50F}}), 0U);
  EXPECT_EQ(sum_of(ampere, 2, {{0, 0x1p127F}, {1, 0x1p127F}}), bits_of(infinity));
  EXPECT_EQ(sum_of(ampere, 3, {{0, 0x1p127F}, {1, 0x1p127F}, {2, -0x1p103F}}), 0x7F7FFFFFU);
  EXPECT_EQ(sum_of(ampere, 2, {{0, 0x1p127F, 0x1p127F}, {1, -0x1p127F, 0x1p127F}}), 0U);
}

TEST(MatrixUnit, HasAFloorUnderItsLargestExponent) {
  // The second product survives only if the last place is 2^-158 or finer, and then the sum falls short of 2^-149.
  EXPECT_EQ(sum_of(hopper, 2, {{0, 0x1p-100F, 0x1p-49F}, {1, -0x1p-100F, 0x1p-58F}}), 0U);
  EXPECT_EQ(sum_of(hopper, 2, {{0, 0x1p-100F, 0x1p-49F}, {1, -0x1p-100F, 0x1p-59F}}), 1U);
  EXPECT_EQ(sum_of(ampere, 2, {{0, 0x1p-100F, 0x1p-49F}, {1, -0x1p-100F, 0x1p-56F}}), 0U);
  EXPECT_EQ(sum_of(ampere, 2, {{0, 0x1p-100F, 0x1p-49F}, {1, -0x1p-100F, 0x1p-57F}}), 1U);
}

TEST(MatrixUnit, CountsASubnormalOperandAtTheLeastNormalExponent) {
  // As f16, 2^-24 has the exponent -14, so the first product has 0 and the second falls below its last place.
  const std::vector<Product> products{{0, 0x1p-24F, 0x1p14F}, {1, 0x1p-13F, 0x1p-13F}};
  EXPECT_EQ(sum_of({Contract::mma_ampere, Format::f16}, 2, products), bits_of(0x1p-10F));
  EXPECT_EQ(sum_of(ampere, 2, products), bits_of(0x1p-10F + 0x1p-26F));
}

TEST(MatrixUnit, FollowsIeeeRulesForInfinityAndNan) {
  EXPECT_EQ(sum_of(ampere, 20, {{0, -infinity}, {19, 1}}), bits_of(-infinity));
  EXPECT_EQ(sum_of(ampere, 20, {{0, -infinity}, {19, infinity}}), 0x7FFFFFFFU);
  EXPECT_EQ(sum_of(ampere, 1, {{0, infinity, 0}}), 0x7FFFFFFFU);
}

TEST(KPieces, AreWholeMultiplesOf32) {
  EXPECT_EQ(piece_length(64, 2), 32);
  EXPECT_EQ(piece_length(65, 2), 64);
  EXPECT_EQ(piece_length(1, 64), 32);
  EXPECT_EQ(piece_length(0, 4), 0);
  // Two ones reach 2^24 together only if both lie in the second piece.
  const Arithmetic halves{.k_pieces = 2};
  EXPECT_EQ(sum_of(halves, 64, {{0, 0x1p24F}, {32, 1}, {33, 1}}), bits_of(0x1p24F + 2));
  EXPECT_EQ(sum_of(halves, 64, {{0, 0x1p24F}, {31, 1}, {32, 1}}), bits_of(0x1p24F));
  EXPECT_EQ(sum_of(halves, 65, {{0, 0x1p24F}, {32, 1}, {33, 1}}), bits_of(0x1p24F));
}

TEST(KPieces, JoinAsABalancedTreeOfRoundedAdditions) {
  for (Arithmetic arithmetic : {fma_f32, hopper, ampere}) {
    arithmetic.k_pieces = 4;
    EXPECT_EQ(sum_of(arithmetic, 128, {{0, 0x1p24F}, {64, 1}, {96, 1}}), bits_of(0x1p24F + 2));
    EXPECT_EQ(sum_of(arithmetic, 128, {{0, 1}, {64, 0x1p24F}, {96, 1}}), bits_of(0x1p24F));
    EXPECT_EQ(sum_of(arithmetic, 40, {{0, 0x1p24F}, {32, 3}}), bits_of(0x1p24F + 4));
    EXPECT_EQ(sum_of(arithmetic, 0, {}), 0U);
  }
}

// The root-mean-square error of 64 sums against f64, relative to the sums' own root mean square, in units of 2^-24.
double error_against_f64(const Arithmetic& arithmetic, int k, bool positive) {
  std::mt19937 random(1);
  std::vector<std::vector<float>> lines(16, std::vector<float>(k));
  for (std::vector<float>& line : lines) {
    for (float& value : line) {
      const float uniform = static_cast<float>(random() >> 8) * 0x1p-24F;
      value = round_to(arithmetic.operands, positive ? uniform : 2 * uniform - 1);
    }
  }
  double squared_errors = 0;
  double squared_sums = 0;
  for (int pair = 0; pair < 64; ++pair) {
    const float* a = lines[pair / 8].data();
    const float* b = lines[8 + pair % 8].data();
    double exact = 0;
    for (int i = 0; i < k; ++i) exact += static_cast<double>(a[i]) * b[i];
    squared_errors += std::pow(dot(arithmetic, a, b, k) - exact, 2);
    squared_sums += exact * exact;
  }
  return std::sqrt(squared_errors / squared_sums) * 0x1p24;
}

// Errors to nearest grow as the root of a chain's length, and truncations, which all point toward zero, as the length
// itself. The figures are the same on every machine, so the manual's table must hold these very rows.
TEST(Contract, StaysNearFloat64AtLargeK) {
  const std::string manual = read_small_file("docs/contracts.md", 1 << 20).value_or("");
  for (Arithmetic arithmetic : cases::all_arithmetic()) {
    if (flushes(arithmetic.contract)) continue;  // No subnormal arises here.
    std::string row = fmt::format("| `{}` | {} |", name_of(arithmetic.contract), name_of(arithmetic.operands));
    for (const auto& [k, k_pieces, positive] :
         {std::tuple{4096, 1, false}, {65536, 1, false}, {65536, 16, false}, {65536, 1, true}}) {
      arithmetic.k_pieces = k_pieces;
      const double chain = static_cast<double>(k) / k_pieces;
      const double error = error_against_f64(arithmetic, k, positive);
      row += fmt::format(" {:.0f} |", error);
      EXPECT_LT(error, !uses_matrix_unit(arithmetic.contract) && !positive ? std::sqrt(chain) : chain / 2);
    }
    fmt::print("{}\n", row);
    EXPECT_NE(manual.find(row), std::string::npos) << "docs/contracts.md lacks this row";
  }
}

}  // namespace
}  // namespace samebit
