#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "ops/counted_allocations.hpp"
#include "samebit/attention.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using Dims = std::initializer_list<std::int64_t>;

class AppendKvTest : public testing::Test {
 protected:
  AppendKvTest() { std::iota(memory.begin(), memory.end(), 0); }

  /// The blocks of 1024 words lie apart.
  Tensor at(int block, Dims shape, DType dtype = DType::f32, Dims strides = {}) {
    return {&memory[std::size_t{1024} * block], dtype, shape, strides};
  }

  std::vector<std::int32_t> memory = std::vector<std::int32_t>(8192);
  const Device cpu{"cpu"};
  const Tensor k = at(1, {2, 1, 2, 8}), v = at(2, {2, 1, 2, 8});
  const Tensor k_cache = at(3, {2, 5, 2, 8}), v_cache = at(4, {2, 5, 2, 8});
};

TEST_F(AppendKvTest, BadArgumentsAreNamedAndNothingIsWritten) {
  const std::vector<std::int32_t> before = memory;
  const auto expect_refused = [&](const char* words, const std::array<Tensor, 4>& tensors,
                                  const Sequences& sequences = {}) {
    EXPECT_TRUE(fails_with(ErrorKind::bad_input, words, [&] {
      append_kv(cpu, tensors[0], tensors[1], tensors[2], tensors[3], sequences);
    })) << words;
  };
  expect_refused("append_kv: k is i32, and must be", {at(1, {2, 1, 2, 8}, DType::i32), v, k_cache, v_cache});
  expect_refused("v_cache is f16 and k is f32", {k, v, k_cache, at(4, {2, 5, 2, 8}, DType::f16)});
  expect_refused("v is [2, 2, 2, 8], and must be [2, 1, 2, 8]", {k, at(2, {2, 2, 2, 8}), k_cache, v_cache});
  expect_refused("a slot of the caches is [2, 4]", {k, v, at(3, {2, 5, 2, 4}), at(4, {2, 5, 2, 4})});
  expect_refused("2 sequences would write to one cache", {k, v, at(3, {5, 2, 8}), at(4, {5, 2, 8})});
  expect_refused("k_cache overlaps itself", {k, v, at(3, {2, 5, 2, 8}, DType::f32, {0, 16, 8, 1}), v_cache});
  expect_refused("v_cache overlaps k_cache", {k, v, k_cache, k_cache});
  expect_refused("k_cache overlaps v", {k, at(3, {2, 1, 2, 8}), k_cache, v_cache});
  expect_refused("v_cache overlaps kv_lens", {k, v, k_cache, v_cache}, {.kv_lens = at(4, {2}, DType::i32)});
  expect_refused("kv_lens is [3]", {k, v, k_cache, v_cache}, {.kv_lens = at(0, {3}, DType::i32)});
  expect_refused("its data is null", {Tensor(nullptr, DType::f32, {2, 1, 2, 8}), v, k_cache, v_cache});
  EXPECT_EQ(memory, before);
}

TEST_F(AppendKvTest, KeysAndValuesMayBeInterleavedInOneCache) {
  const Dims strides{160, 32, 16, 1};
  append_kv(cpu, k, v, at(3, {2, 5, 2, 8}, DType::f32, strides),
            Tensor(&memory[3 * 1024 + 8], DType::f32, {2, 5, 2, 8}, strides), {});
  const int last_slot = 3 * 1024 + 160 + 4 * 32;
  EXPECT_EQ(memory[last_slot + 16], 1024 + 24);
  EXPECT_EQ(memory[last_slot + 24], 2048 + 24);
}

TEST_F(AppendKvTest, NoTokenOrNoSlotNeedsNoMemory) {
  const std::vector<std::int32_t> before = memory;
  const Tensor none(nullptr, DType::f32, {2, 0, 2, 8});
  append_kv(cpu, none, none, k_cache, v_cache, {});
  append_kv(cpu, k, v, none, none, {});
  EXPECT_EQ(memory, before);
}

TEST_F(AppendKvTest, AWarmCallAllocatesNothing) {
  const Sequences sequences{.kv_lens = at(0, {2}, DType::i32)};
  append_kv(cpu, k, v, k_cache, v_cache, sequences);
  const int before = allocations;
  append_kv(cpu, k, v, k_cache, v_cache, sequences);
  EXPECT_EQ(allocations, before);
}

}  // namespace
}  // namespace samebit::test
