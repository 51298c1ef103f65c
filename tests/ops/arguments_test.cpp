#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "device/overlap.hpp"
#include "ops/fake_device.hpp"
#include "ops/matmul.hpp"
#include "ops/matmul_arguments.hpp"
#include "ops/matmul_plan.hpp"

namespace samebit::test {
namespace {

using Dims = std::vector<std::int64_t>;
using enum DType;

class Arguments : public testing::Test {
 protected:
  Tensor at(std::int64_t offset, const Dims& shape, const Dims& strides = {}) {
    return {&memory_[offset], f32, shape, strides};
  }

  /// The error's message, or `accepted`. A refused call must have written nothing.
  std::string outcome(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulOptions& options = {}) {
    const auto before = memory_;
    try {
      matmul(device_.context, a, b, out, options);
      return "accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::bad_input);
      EXPECT_EQ(memory_, before);
      return error.what();
    }
  }
  std::string outcome(const MatmulOptions& options) { return outcome(a_, b_, out_, options); }

  std::span<std::byte> bytes(std::int64_t offset, std::size_t floats) {
    return std::as_writable_bytes(std::span(memory_).subspan(offset, floats));
  }

  FakeDevice device_;
  std::vector<float> memory_ = random_floats(1000, 1);
  Tensor a_ = at(0, {2, 3});
  Tensor b_ = at(100, {3, 4});
  Tensor out_ = at(200, {2, 4});
};

#define EXPECT_SAYS(message, part) EXPECT_THAT(message, testing::HasSubstr(part))

TEST_F(Arguments, WrongShapesAreNamed) {
  EXPECT_SAYS(outcome(at(0, {3}), b_, out_), "a is [3] and needs two axes");
  EXPECT_SAYS(outcome(a_, b_, at(200, {})), "out is [] and needs two axes");
  EXPECT_SAYS(outcome(a_, at(100, {5, 4}), out_), "K is both 3 and 5");
  EXPECT_SAYS(outcome(a_, b_.transposed(), out_), "transpose b?");
  EXPECT_SAYS(outcome(a_, b_, at(200, {4, 2})), "out is [4, 2], but [2, 3] times [3, 4] is [2, 4]");
  EXPECT_SAYS(outcome(at(0, {2, 2, 3}), at(100, {3, 3, 4}), at(200, {3, 2, 4})), "do not broadcast");
  EXPECT_SAYS(outcome(at(0, {2, 2, 3}), b_, out_), "is [2, 2, 4]");
  EXPECT_SAYS(outcome({.bias = at(300, {3})}), "bias is [3] and must be [4]");
  EXPECT_SAYS(outcome({.bias = at(300, {})}), "bias is []");
  EXPECT_SAYS(outcome({.beta = 1, .c = at(300, {3, 4})}), "c is [3, 4], which does not broadcast");
  EXPECT_SAYS(outcome({.beta = 1, .c = at(300, {1, 2, 4})}), "does not broadcast");
  EXPECT_EQ(outcome({.beta = 1, .c = at(300, {})}), "accepted");
}

TEST_F(Arguments, WrongOptionsAreNamed) {
  for (const int pieces : {0, -2, 3, 128})
    EXPECT_SAYS(outcome({.k_pieces = pieces}), "use a power of two from 1 to 64");
  EXPECT_SAYS(outcome({.contract = "fast"}), "unknown contract 'fast'");
  EXPECT_SAYS(outcome({.compute = static_cast<Compute>(9)}), "no value of Compute");
  EXPECT_SAYS(outcome({.beta = 2}), "beta is 2 and there is no c");
  EXPECT_SAYS(outcome({.schedule = "other"}), "schedule 'other' cannot run this call");
  EXPECT_SAYS(outcome(Tensor(a_.data(), static_cast<DType>(99), {2, 3}), b_, out_), "no value of DType");
  EXPECT_SAYS(outcome(Tensor(a_.data(), DType::i32, {2, 3}), b_, out_), "a is i32, and must be f32, f16 or bf16");
}

TEST_F(Arguments, ImpossibleMemoryIsRefused) {
  constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
  EXPECT_SAYS(outcome(Tensor(nullptr, f32, {2, 3}), b_, out_), "a is [2, 3], and its data is null");
  EXPECT_SAYS(outcome(a_, b_, Tensor(nullptr, f32, {2, 4})), "null");
  EXPECT_SAYS(outcome({.bias = Tensor(nullptr, f16, {4})}), "null");
  EXPECT_SAYS(outcome(a_, Tensor(&bytes(100, 1)[2], f32, {3, 4}), out_), "not a multiple of 4 bytes");
  EXPECT_SAYS(outcome(at(0, {2, max_extent + 1}, {0, 0}), b_, out_), "no axis may be longer");
  for (const std::int64_t stride : {least, least + 1, -(least + 1), std::int64_t{1} << 57, -(std::int64_t{1} << 50)}) {
    EXPECT_SAYS(outcome(at(0, {2, 3}, {stride, 1}), b_, out_), "beyond any memory");
  }
  EXPECT_EQ(outcome(at(0, {1, 3}, {least, 1}), b_, at(200, {1, 4}, {least, 1})), "accepted");
  EXPECT_SAYS(outcome({.workspace = bytes(401, 8)}), "multiple of 16 bytes");
}

TEST_F(Arguments, AnOverlappingOutputIsRefused) {
  EXPECT_SAYS(outcome(a_, b_, at(5, {2, 4})), "out overlaps a");
  EXPECT_SAYS(outcome(a_, b_, at(118, {2, 4}, {-4, -1})), "out overlaps b");
  EXPECT_SAYS(outcome(a_, b_, at(200, {2, 4}, {3, 1})), "out overlaps itself");
  EXPECT_SAYS(outcome(a_, b_, at(200, {2, 4}, {0, 1})), "out overlaps itself");
  EXPECT_SAYS(outcome({.bias = at(204, {4})}), "out overlaps bias");
  EXPECT_SAYS(outcome({.workspace = bytes(204, 8)}), "the workspace overlaps out");
  EXPECT_SAYS(outcome({.workspace = bytes(96, 5)}), "the workspace overlaps b");
  EXPECT_EQ(outcome({.workspace = bytes(96, 4)}), "accepted");
}

TEST_F(Arguments, TheAddendMayBeTheOutputButNotPartOfIt) {
  EXPECT_EQ(outcome({.beta = 1, .c = out_}), "accepted");
  for (const Tensor& c : {at(201, {2, 4}), at(200, {4}), at(200, {2, 4}, {1, 2}), Tensor(out_.data(), bf16, {2, 4})}) {
    EXPECT_SAYS(outcome({.beta = 1, .c = c}), "out overlaps c");
    EXPECT_EQ(outcome({.beta = 0, .c = c}), "accepted");
  }
}

TEST_F(Arguments, InterleavedViewsOfOneBufferAreAccepted) {
  EXPECT_EQ(outcome(at(0, {2, 3}, {7, 1}), b_, at(3, {2, 4}, {7, 1})), "accepted");
  EXPECT_EQ(outcome(at(0, {2, 3}, {8, 2}), b_, at(1, {2, 4}, {8, 2})), "accepted");
  EXPECT_EQ(outcome(a_, b_, at(200, {2, 4}, {3, 2})), "accepted");
}

TEST_F(Arguments, AnEmptyOutputLaunchesNothing) {
  ASSERT_EQ(outcome({}), "accepted");
  const int launches = device_.activity.launches;
  EXPECT_EQ(outcome(Tensor(nullptr, f32, {0, 3}), b_, Tensor(nullptr, f32, {0, 4})), "accepted");
  EXPECT_EQ(outcome(a_, Tensor(nullptr, f32, {3, 0}), Tensor(nullptr, f32, {2, 0})), "accepted");
  EXPECT_EQ(outcome(Tensor(nullptr, f32, {0, 2, 3}), at(100, {1, 3, 4}), Tensor(nullptr, f32, {0, 2, 4})), "accepted");
  EXPECT_EQ(device_.activity.launches, launches);
}

TEST_F(Arguments, AnEmptySumLeavesTheEpilogue) {
  EXPECT_EQ(outcome(Tensor(nullptr, f32, {2, 0}), Tensor(nullptr, f32, {0, 4}), out_, {.bias = at(300, {4})}),
            "accepted");
  for (int i = 0; i < 8; ++i) EXPECT_EQ(bits_of(memory_[200 + i]), bits_of(memory_[300 + i % 4]));
}

TEST(Overlap, HugeSlicesAreDecided) {
  const auto view = [](std::uintptr_t offset, const Dims& shape, const Dims& strides) {
    return Tensor(reinterpret_cast<const void*>(4096 + 2 * offset), bf16, shape, strides);
  };
  constexpr std::int64_t rows = 1 << 28;
  const Tensor left = view(0, {rows, 4096}, {6144, 1});
  EXPECT_EQ(overlap(left, view(4096, {rows, 2048}, {6144, 1})), Overlap::no);
  EXPECT_EQ(overlap(left, view(4096, {rows, 2049}, {6144, 1})), Overlap::yes);
  EXPECT_EQ(overlap(left, view(4096, {2048, rows / 3}, {1, 3 * 6144})), Overlap::no);
  EXPECT_EQ(overlap(view(0, {rows, 64}, {128, 2}), view(1, {rows, 64}, {128, 2})), Overlap::no);
  EXPECT_EQ(overlap(view(0, {rows / 2, 64}, {2 * 128, 1}), view(64, {rows / 3, 64}, {3 * 128, 1})), Overlap::no);
  EXPECT_EQ(self_overlap(view(0, {64, rows, 8}, {8, 512, 1})), Overlap::no);
}

std::int64_t draw(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

/// Calls `visit` with each index of the shape, counted from the last axis.
void for_each_index(Tensor::Dims shape, const std::function<void(const Dims&)>& visit) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  for (std::int64_t flat = 0; flat < count; ++flat) {
    Dims index;
    std::int64_t rest = flat;
    for (auto extent = shape.rbegin(); extent != shape.rend(); rest /= *extent++) index.push_back(rest % *extent);
    visit(index);
  }
}

std::byte* address_of(const Tensor& tensor, const Dims& index) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < std::ssize(index); ++axis) offset += index[axis] * broadcast_stride(tensor, axis);
  return static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.dtype());
}

TEST(Overlap, AgreesWithCountingEveryByte) {
  static std::array<float, 1024> memory;
  const auto draw_tensor = [](std::multiset<std::byte*>& bytes) {
    Dims shape(draw(0, 3));
    Dims strides(shape.size());
    for (std::int64_t& extent : shape) extent = draw(1, 4);
    for (std::int64_t& stride : strides) stride = draw(-14, 14);
    const DType dtype = draw(0, 1) == 0 ? f32 : f16;
    const Tensor tensor(reinterpret_cast<std::byte*>(&memory[512]) + draw(0, 12) * size_of(dtype), dtype, shape,
                        strides);
    for_each_index(shape, [&](const Dims& index) {
      for (int i = 0; i < size_of(dtype); ++i) bytes.insert(address_of(tensor, index) + i);
    });
    return tensor;
  };
  EXPECT_TRUE(rc::check([&] {
    for (int repeat = 0; repeat < 20; ++repeat) {
      std::multiset<std::byte*> first_bytes;
      std::multiset<std::byte*> second_bytes;
      const Tensor first = draw_tensor(first_bytes);
      const Tensor second = draw_tensor(second_bytes);
      const bool shared =
          std::ranges::any_of(first_bytes, [&](std::byte* byte) { return second_bytes.contains(byte); });
      const bool repeated = std::ranges::adjacent_find(first_bytes) != first_bytes.end();
      RC_ASSERT(overlap(first, second) == (shared ? Overlap::yes : Overlap::no));
      RC_ASSERT(self_overlap(first) == (repeated ? Overlap::yes : Overlap::no));
    }
  }));
}

/// The number of calls, the batch and M.
Dims plan_of(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulOptions& options = {}) {
  const MatmulPlan plan(a, b, out, options, {});
  return {plan.call_count(), plan.problem().batch, plan.problem().m};
}

Tensor shaped(const Dims& shape, const Dims& strides = {}) { return {nullptr, f32, shape, strides}; }

TEST(Plan, UsesAsFewCallsAsTheStridesAllow) {
  const Tensor a = shaped({2, 3, 5, 8});
  const Tensor out = shaped({2, 3, 5, 4});
  EXPECT_EQ(plan_of(a, shaped({2, 3, 8, 4}), out), (Dims{1, 6, 5}));
  EXPECT_EQ(plan_of(a, shaped({8, 4}), out), (Dims{1, 1, 30}));
  EXPECT_EQ(plan_of(a, shaped({2, 1, 8, 4}), out), (Dims{1, 2, 15}));
  EXPECT_EQ(plan_of(a, shaped({3, 8, 4}), out), (Dims{2, 3, 5}));
  EXPECT_EQ(plan_of(a, shaped({8, 4}), out, {.beta = 1, .c = shaped({5, 4})}), (Dims{1, 6, 5}));
  EXPECT_EQ(plan_of(shaped({7, 1, 8}, {800, 8, 1}), shaped({8, 4}), shaped({7, 1, 4})), (Dims{1, 1, 7}));
  EXPECT_EQ(plan_of(shaped({4, max_extent, 8}), shaped({8, 4}), shaped({4, max_extent, 4})), (Dims{1, 4, max_extent}));
}

TEST(Plan, AssumesOnlyTheAlignmentOfTheWorstCall) {
  const MatmulPlan plan(shaped({2, 3, 5, 8}, {122, 40, 8, 1}), shaped({3, 8, 4}), shaped({2, 3, 5, 4}), {}, {});
  EXPECT_EQ(problem_of(plan.call(0)).a.vector_bytes, 16);
  EXPECT_EQ(plan.problem().a.vector_bytes, 8);
}

/// Mostly dense, so that axes often merge; sometimes with axes exchanged, padded or reversed.
Tensor draw_layout(std::vector<float>& memory, const Dims& shape) {
  std::vector<std::size_t> order(shape.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = order.size() - 1 - i;
  if (draw(0, 2) == 0) std::swap(order[draw(0, std::ssize(order) - 1)], order[draw(0, std::ssize(order) - 1)]);
  Dims strides(shape.size());
  std::int64_t size = 1;
  std::int64_t first = 0;
  for (const std::size_t axis : order) {
    strides[axis] = draw(0, 9) == 0 ? -size : size;
    if (strides[axis] < 0) first += size * (shape[axis] - 1);
    size = size * shape[axis] + (draw(0, 9) == 0 ? 1 : 0);
  }
  memory = random_floats(size, size);
  return {&memory[first], f32, shape, strides};
}

TEST(Plan, AnyBroadcastAndLayoutGivesEachOutputItsOwnSum) {
  FakeDevice device;
  EXPECT_TRUE(rc::check([&] {
    const std::int64_t m = draw(1, 3);
    const std::int64_t n = draw(1, 3);
    const std::int64_t k = draw(1, 3);
    Dims a_shape{m, k};
    Dims b_shape{k, n};
    Dims c_shape{draw(0, 3) == 0 ? 1 : m, n};
    Dims out_shape{m, n};
    for (std::int64_t axes = draw(0, 4); axes > 0; --axes) {
      const std::int64_t extent = draw(1, 3);
      const std::int64_t shared = draw(0, 3);
      a_shape.insert(a_shape.begin(), shared == 0 ? 1 : extent);
      b_shape.insert(b_shape.begin(), shared >= 2 ? 1 : extent);
      c_shape.insert(c_shape.begin(), draw(0, 5) == 0 ? 1 : extent);
      out_shape.insert(out_shape.begin(), extent);
    }
    std::array<std::vector<float>, 4> memory;
    const Tensor a = draw_layout(memory[0], a_shape);
    const Tensor b = draw_layout(memory[1], b_shape);
    const Tensor c = draw_layout(memory[2], c_shape);
    const Tensor out = draw_layout(memory[3], out_shape);
    matmul(device.context, a, b, out, {.beta = 2, .c = c});

    const auto value = [](const Tensor& tensor, Dims index, int axis, std::int64_t position) {
      index[axis] = position;
      return load_element(address_of(tensor, index), f32, 0);
    };
    for_each_index(out_shape, [&](const Dims& index) {
      float sum = 0;
      for (std::int64_t i = 0; i < k; ++i) sum = std::fma(value(a, index, 0, i), value(b, index, 1, i), sum);
      RC_ASSERT(bits_of(value(out, index, 0, index[0])) == bits_of(std::fma(2.0F, value(c, index, 0, index[0]), sum)));
    });
  }));
}

}  // namespace
}  // namespace samebit::test
