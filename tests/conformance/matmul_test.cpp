#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "conformance/conformance.hpp"
#include "io/checkpoint.hpp"
#include "ops/context.hpp"

namespace samebit::test {
namespace {

using enum DType;

// Aligned to 16 bytes, so the fastest loads apply, but a multiple of no tile; and few enough rows for every family.
const Case small{.m = 24, .n = 72, .k = 88};

TEST_P(Matmul, OffersTheContractsOfItsTarget) {
  for (const Contract contract : all_contracts) {
    for (const Format operands : {Format::f16, Format::bf16, Format::tf32}) {
      if (light() && operands != Format::f16) continue;
      const std::string& refusal = context_of(device()).probes().refusal(contract, operands);
      EXPECT_EQ(refusal.empty(), offers(contract, operands))
          << name_of(contract) << " of " << name_of(operands) << ": " << refusal;
    }
  }
}

TEST_P(Matmul, EveryContractThatItOffersHoldsOnSubnormals) {
  for (const Contract contract : all_contracts) {
    for (const DType dtype : {f32, bf16, f16}) {
      const bool is_tf32 = dtype == f32 && uses_matrix_unit(contract);
      if (!offers(contract, is_tf32 ? Format::tf32 : format_of(dtype))) continue;
      if (light() && dtype != (uses_matrix_unit(contract) ? bf16 : f32)) continue;
      // Subnormal operands; then subnormal sums, in the chain, the tree of pieces and each step of the epilogue.
      Case operands = small.sized(16, 40, 88).of(dtype);
      operands.out.dtype = f32;
      operands.contract = name_of(contract);
      operands.values = Values::subnormal;
      Case sums = operands;
      sums.values = Values::tiny;
      sums.k_pieces = 2;
      sums.alpha = 0.7F;
      sums.beta = -1.3F;
      sums.bias = sums.c = {.dtype = f32};
      check({operands, sums});
    }
  }
}

TEST_P(Matmul, EverySchedule) {
  // Several tiles; then enough steps along K to go round a ring, in few enough rows for the skinny family.
  std::vector<Case> shapes{small.sized(136, 264, 136), small.sized(13, 72, 1096)};
  if (on_gpu() || (on_cpu() && thorough())) {
    // Also more tiles than multiprocessors, so that a persistent block takes several, and the deepest rings.
    append(shapes, {small.sized(2104, 2568, 328), small.sized(200, 328, 4360), small.sized(57, 9000, 584),
                    small.sized(2, 328, 4360), small.sized(29, 328, 4360)});
  }
  std::vector<Case> cases;
  for (const Case& shape : shapes) append(cases, in_both_units(shape));
  check(cases, {.per_family = emulates_a_gpu() && !thorough() ? (light() ? 2 : 3) : every_schedule});
}

// No candidate has these, and a caller may lock them.
TEST_P(Matmul, RingsOfAnyDepthAndPrefetch) {
  if (on_cpu()) GTEST_SKIP() << "the CPU has no rings";
  for (const int k : {8, 72, 232}) {
    Case pieces = small.sized(20, 40, k).of(f32);
    pieces.contract = contracts().back();
    pieces.k_pieces = 2;
    const Trial trial(device(), pieces);
    for (const char* ring : {"s1-p2", "s3-p2", "s2-p3"}) {
      const DeviceTrial placed(trial, backend(), std::string("fma-32x32x8-w2x1-") + ring);
      placed.run();
      EXPECT_EQ(placed.difference(), "") << ring << ": " << trial.text();
      if (light()) break;
    }
  }
}

TEST_P(Matmul, SchedulesForOtherOperands) {
  std::vector<Case> cases;
  for (Case shape : {small.sized(136, 136, 136), small.sized(24, 72, 584)}) {
    shape.contract = contracts().front();
    Case untransposed = shape;
    untransposed.b.transposed = false;
    append(cases, {shape.of(f16), shape.of(f32), untransposed});
  }
  const int quick = emulates_a_gpu() ? 1 : 4;
  check(cases, {.per_family = thorough() ? every_schedule : quick});
}

TEST_P(Matmul, EveryKindOfValueUnderEveryContract) {
  std::vector<Case> cases;
  for (const Values values : all_values) {
    for (const std::string& contract : contracts()) {
      for (const DType dtype : {bf16, f16, f32}) {
        Case plain = small.sized(16, 40, 88).of(dtype);
        plain.out.dtype = f32;  // Shows every bit of the sum.
        plain.contract = contract;
        plain.values = values;
        cases.push_back(plain);
      }
    }
  }
  check(cases);
}

TEST_P(Matmul, EveryKindOfValueThroughTheEpilogue) {
  std::vector<Case> cases;
  for (const Values values : all_values) {
    for (const DType dtype : {bf16, f16}) {
      Case fused = small.sized(16, 40, 40).of(dtype);
      fused.contract = contracts().front();
      fused.values = values;
      fused.alpha = -0.7F;
      fused.beta = 1.3F;
      fused.bias = fused.c = {.dtype = dtype};
      cases.push_back(fused);
    }
  }
  check(cases);
}

TEST_P(Matmul, MixedTypes) {
  // Every pair of operand types; each of the others takes every type beside every type of a and of b.
  constexpr std::array types{f32, f16, bf16};
  std::vector<Case> cases;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      Case mixed = small;
      mixed.a.dtype = types.at(i);
      mixed.b.dtype = types.at(j);
      mixed.out.dtype = types.at((i + j) % 3);
      mixed.bias = {.dtype = types.at((i + 2 * j) % 3)};
      mixed.c = {.dtype = types.at((2 * i + j + 1) % 3)};
      mixed.beta = 0.3F;
      cases.push_back(mixed);
    }
  }
  check(cases);
}

TEST_P(Matmul, ComputeRoundsTheOperandsFirst) {
  struct Mode {
    DType a, b;
    Compute compute;
  };
  std::vector<Case> cases;
  for (const Mode& mode : {Mode{f32, f32, Compute::tf32}, Mode{f32, f32, Compute::bf16}, Mode{f32, f16, Compute::f16},
                           Mode{f16, bf16, Compute::bf16}, Mode{bf16, f32, Compute::tf32}}) {
    for (const std::string& contract : contracts()) {
      for (const Values values : {Values::ties, Values::subnormal, Values::special}) {
        Case rounded = small.sized(16, 40, 40).of(f32);
        rounded.a.dtype = mode.a;
        rounded.b.dtype = mode.b;
        rounded.compute = mode.compute;
        rounded.contract = contract;
        rounded.values = values;
        cases.push_back(rounded);
      }
    }
  }
  check(cases);
}

TEST_P(Matmul, Transposes) {
  std::vector<Case> cases;
  for (const int flips : {0b000, 0b001, 0b011, 0b110}) {
    Case flipped = small.sized(40, 72, 88);
    flipped.a.transposed = (flips & 1) != 0;
    flipped.b.transposed = (flips & 2) != 0;
    flipped.out.transposed = (flips & 4) != 0;
    append(cases, in_both_units(flipped));
    cases.push_back(flipped.of(f32));
    cases.back().compute = Compute::tf32;
  }
  check(cases);
}

TEST_P(Matmul, StridesAndMisalignment) {
  const std::vector<Case> layouts{
      {.a = {.gap = 8}, .b = {.transposed = true, .gap = 16}, .out = {.gap = 24}},
      {.a = {.gap = 4}, .b = {.transposed = true, .offset = 2}, .out = {.gap = 2}},
      {.a = {.gap = 3}, .b = {.gap = 1}, .out = {.gap = 5}},
      {.a = {.offset = 1}, .b = {.transposed = true, .offset = 1}, .out = {.offset = 1}},
      {.a = {.step = 2}, .b = {.step = 3}, .out = {.step = 2}},
      {.a = {.step = -1}, .b = {.transposed = true, .step = -2}, .out = {.step = -1}},
      {.a = {.run_order = -1}, .b = {.transposed = true, .run_order = -1}, .out = {.run_order = -1}},
      {.a = {.run_order = 0}, .b = {.step = 0}},
  };
  std::vector<Case> cases;
  for (const Case& layout : layouts) append(cases, in_both_units(layout.sized(small.m, small.n, small.k)));
  check(cases);
}

TEST_P(Matmul, RaggedShapes) {
  std::vector<Case> cases;
  for (const Case& shape : {small.sized(1, 1, 1), small.sized(1, 72, 88), small.sized(24, 1, 88), small.sized(7, 9, 1),
                            small.sized(3, 8, 8), small.sized(65, 67, 33), small.sized(17, 131, 71)}) {
    append(cases, in_both_units(shape));
  }
  check(cases);
}

TEST_P(Matmul, BatchesAndBroadcasts) {
  const Placement shared_weights{.transposed = true, .batch = Extents{}};
  const std::vector<Case> batches{
      {.batch = {3}},
      {.batch = {3}, .b = shared_weights},
      {.batch = {3}, .a = {.gap = 8}, .b = shared_weights, .out = {.gap = 8}},
      {.batch = {3}, .a = {.batch = Extents{1}}},
      {.batch = {2}, .a = {.batch_order = -1}, .b = {.transposed = true, .batch_order = 0}, .out = {.batch_order = -1}},
      {.batch = {2, 3}, .a = {.batch = Extents{2, 1}}, .b = {.transposed = true, .batch = Extents{3}}},
      {.batch = {2}, .bias = Placement{}, .c = Placement{.batch = Extents{}}, .beta = 2},
  };
  std::vector<Case> cases;
  for (const Case& batch : batches) append(cases, in_both_units(batch.sized(10, 40, 72)));
  check(cases);
}

TEST_P(Matmul, Epilogue) {
  const std::vector<Case> epilogues{
      {.alpha = 0.3F},
      {.alpha = -0.0F},
      {.alpha = std::numeric_limits<float>::infinity(), .values = Values::zeros},
      {.bias = Placement{}},
      {.bias = Placement{.step = -3, .offset = 1}, .alpha = -1.7F},
      {.c = Placement{}, .beta = -0.9F},
      {.c = Placement{.transposed = true, .gap = 1}, .beta = 1},
      {.c = Placement{.run_order = 0}, .beta = 1},
      {.c = Placement{}, .beta = 0, .label = "NaN in c"},
      {.in_place = true, .beta = 0, .label = "NaN in c"},
      {.in_place = true, .alpha = 1.1F, .beta = 0.7F},
  };
  std::vector<Case> cases;
  for (const Case& epilogue : epilogues) append(cases, in_both_units(epilogue.sized(24, 72, 40)));
  check(cases);
}

TEST_P(Matmul, KPieces) {
  // With K = 72 most pieces are empty; with 328 the last is short, and a piece is no multiple of a step.
  const std::vector<Case> splits{
      {.k = 328, .k_pieces = 2},
      {.k = 328, .k_pieces = 4},
      {.k = 72, .k_pieces = 4, .values = Values::zeros},
      {.k = 328, .batch = {2}, .bias = Placement{}, .in_place = true, .beta = 0.5F, .k_pieces = 8},
      {.k = thorough() || !emulates_a_gpu() ? 4104 : 328, .k_pieces = 64},
  };
  std::vector<Case> cases;
  for (Case split : splits) {
    for (const bool workspace : {false, true}) {
      split.workspace = workspace;
      for (Case typed : in_both_units(split.sized(10, 40, split.k))) {
        typed.out.dtype = f32;
        cases.push_back(typed);
      }
    }
  }
  check(cases);
  check(cases, {.per_family = 0});
}

TEST_P(Matmul, EmptyDimensions) {
  Case fused = small.sized(24, 72, 0);
  fused.bias = fused.c = Placement{};
  fused.beta = 2;
  Case split = small.sized(24, 72, 0);
  split.k_pieces = 4;
  split.workspace = true;
  Case no_matrices = small;
  no_matrices.batch = {0};

  std::vector<Case> no_sum;
  for (const Case& empty : {small.sized(24, 72, 0), fused, split}) append(no_sum, in_both_units(empty));
  check(no_sum);
  check({small.sized(0, 72, 88), small.sized(24, 0, 88), small.sized(0, 0, 0), no_matrices}, {.per_family = 0});
}

void copy_matrix(const HostTensor& from, bool transpose, GuardedTensor& to) {
  for (std::int64_t row = 0; row < to.rows(); ++row) {
    for (std::int64_t col = 0; col < to.cols(); ++col) {
      const std::int64_t index = transpose ? col * to.rows() + row : row * to.cols() + col;
      std::uint32_t bits = 0;
      std::memcpy(&bits, from.bytes.data.data() + index * size_of(from.dtype), size_of(from.dtype));
      to.set(0, row, col, bits);
    }
  }
}

TEST_P(Matmul, EqualsWhatAnH100Returned) {
  if (!offers(Contract::mma_hopper, Format::f16)) GTEST_SKIP() << device().name() << " has another matrix unit";
  const Checkpoint file("tests/data/h100-matrix-unit.safetensors");
  std::vector<Case> cases;
  for (const auto& [name, stored] : file.entries()) {
    if (!name.ends_with(".d")) continue;
    const std::string stem = name.substr(0, name.size() - 1);
    const HostTensor a = file.tensor(stem + "a"), b = file.tensor(stem + "b"), d = file.tensor(name);
    Case captured = small.sized(a.shape[0], b.shape[0], a.shape[1]).of(a.dtype);
    captured.out.dtype = f32;
    captured.contract = "mma-hopper";
    captured.label = name;
    captured.prepare = [=](Trial& trial) {
      copy_matrix(a, false, trial.a);
      copy_matrix(b, true, trial.b);
      copy_matrix(d, false, trial.expected);
    };
    cases.push_back(captured);
  }
  ASSERT_EQ(cases.size(), 24);
  check(cases);
}

}  // namespace
}  // namespace samebit::test
