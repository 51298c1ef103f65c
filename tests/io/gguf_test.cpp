#include "io/gguf.hpp"

#include "contract/packed_blocks.hpp"
#include "io/io_test.hpp"
#include "io/model.hpp"
#include "io/sample_files.hpp"
#include "io/tensor_file.hpp"

namespace samebit {
namespace {

using GgufFiles = InFolder;
constexpr int f32_type = 0, q4_0_type = 2, q8_0_type = 8, q2_k_type = 10;

Checkpoint open(const std::string& bytes) { return Checkpoint(own_bytes("file", bytes)); }

std::string one_tensor(const std::vector<std::string>& pairs, const GgufTensor& tensor = {"x", {2}}, int version = 3) {
  return gguf_bytes(pairs, {tensor}, std::string(64, 'x'), 32, version);
}

TEST(Gguf, ReadsBothVersionsAnyMetadataAndAlignment) {
  for (const int version : {2, 3}) {
    for (const std::size_t alignment : {1, 24, 32, 4096}) {
      std::vector<std::string> pairs = gguf_pairs_of_every_type();
      pairs.push_back(gguf_pair("general.alignment", 4, little_endian_bytes(alignment, 4)));
      const std::size_t second = round_up<std::size_t>(18, alignment);
      const std::string data = std::string(18, 'w') + std::string(second - 18, '\0') + "abcdefgh";
      const Checkpoint file = open(
          gguf_bytes(pairs, {{"w", {32, 1}, q4_0_type}, {"x", {1, 2}, f32_type, second}}, data, alignment, version));
      EXPECT_EQ(file.tensor("x").shape, (Shape{2, 1}));
      EXPECT_EQ(file.tensor("x").bytes.data, "abcdefgh");
      EXPECT_EQ(file.entry("w").packed, WeightFormat::q4_0);
      EXPECT_EQ(file.entry("w").bytes.data, std::string(18, 'w'));
    }
  }
}

TEST(Gguf, AnUnsupportedTypeIsNamedAndStopsNoOtherTensor) {
  const Checkpoint file = open(gguf_bytes({}, {{"x", {1}}, {"old", {256, 1}, q2_k_type, 32}, {"new", {4, 4}, 99, 128}},
                                          "abcd" + std::string(200, 'x')));
  EXPECT_EQ(file.tensor("x").bytes.data, "abcd");
  EXPECT_TRUE(refused([&] { std::ignore = file.tensor("old"); }, "tensor 'old' is Q2_K; use"));
  EXPECT_TRUE(refused([&] { std::ignore = file.tensor("new"); }, "tensor 'new' is of type 99; use"));
}

TEST(Gguf, RefusesEachInconsistency) {
  const auto array_of = [](std::size_t type, std::size_t count) {
    return little_endian_bytes(type, 4) + little_endian_bytes(count, 8);
  };
  std::string nested;
  for (int depth = 0; depth < 100; ++depth) nested += array_of(9, 1);
  const std::vector<std::pair<std::string, std::string>> cases{
      {one_tensor({}, {"x", {2}}, 1), "version 1 of GGUF"},
      {one_tensor({}, {"x", {2}}, 3 << 24), "big-endian"},
      {one_tensor({}).replace(8, 8, 8, '\x7F'), "the limit is 262144"},
      {one_tensor({}).replace(16, 8, 8, '\xFF'), "truncated or damaged"},
      {one_tensor({gguf_pair("k", 13, "")}), "'k' has the unknown type 13"},
      {one_tensor({gguf_pair("k", 8, little_endian_bytes(SIZE_MAX, 8))}), "truncated or damaged"},
      {one_tensor({gguf_pair("k", 9, array_of(12, std::size_t{1} << 61))}), "truncated or damaged"},
      {one_tensor({gguf_pair("k", 9, nested)}), "nest deeper"},
      {one_tensor({gguf_pair("general.alignment", 4, little_endian_bytes(0, 4))}), "general.alignment"},
      {one_tensor({gguf_pair("general.alignment", 10, little_endian_bytes(32, 8))}), "general.alignment"},
      {one_tensor({}, {"x", std::vector<std::size_t>(9, 1)}), "9 axes"},
      {one_tensor({}, {"x", {1UL << 40, 1UL << 40}}), "too large"},
      {one_tensor({}, {"x", {SIZE_MAX}}), "too large"},
      {one_tensor({}, {"x", {17}}), "and takes 68, and only 64 are there"},
      {one_tensor({}, {"x", {1}, f32_type, 4}), "no multiple of the alignment"},
      {one_tensor({}, {"x", {8}, f32_type, SIZE_MAX - 31}), "truncated"},
      {one_tensor({}, {"x", {16, 2}, q4_0_type}), "not whole blocks of 32"},
      {one_tensor({}, {"x", {}, q4_0_type}), "not whole blocks of 32"},
      {gguf_bytes({}, {{"x", {1}}, {"x", {1}, f32_type, 32}}, std::string(64, 'x')), "'x' appears twice"},
      {gguf_bytes({}, {{"x", {9}}, {"y", {1}, f32_type, 32}}, std::string(64, 'x')), "'y' overlaps"},
  };
  for (const auto& test : cases) EXPECT_TRUE(refused([&] { open(test.first); }, test.second));
}

TEST(Gguf, RefusesEveryTruncation) {
  const std::string bytes = one_tensor(gguf_pairs_of_every_type(), {"x", {16}});
  EXPECT_EQ(open(bytes).entries().size(), 1);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(refused([&] { open(bytes.substr(0, size)); }, "truncated")) << size;
  }
}

TEST_F(GgufFiles, WhatIsWrittenLoadsAgainButOnlyAsWeights) {
  const QuantizedWeight weights = random_blocks(WeightFormat::q6_k, 3, 512, 1);
  const std::string path = folder / "w.gguf";
  write_gguf(path, "w", weights);
  const LoadedTensor loaded = load_tensor(path, "b", Packed::allowed);
  EXPECT_EQ(loaded.packed, WeightFormat::q6_k);
  EXPECT_EQ(loaded.tensor.shape, (Shape{3, 512}));
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(loaded.tensor.bytes.data)), weights.blocks));
  EXPECT_TRUE(refused([&] { load_tensor(path, "a"); }, "'w' is Q6_K"));
}

TEST_F(GgufFiles, AnyPartOfASplitModelGivesAllItsLayers) {
  const std::string data(512, 'x');
  const auto first =
      write("m-00001-of-00002.gguf", gguf_bytes({},
                                                {{"token_embd.weight", {32, 3}, q8_0_type},
                                                 {"blk.0.ffn_up_exps.weight", {32, 2, 4}, q4_0_type, 128},
                                                 {"blk.0.attn_v.weight", {256, 1}, q2_k_type, 288}},
                                                data));
  EXPECT_TRUE(refused([&] { read_model(first); }, "m-00002-of-00002.gguf: No such file"));
  const auto second = write("m-00002-of-00002.gguf", gguf_bytes({}, {{"blk.0.attn_q.weight", {4, 2}}}, data));
  const Model model = read_model(second);
  EXPECT_EQ(model.layers,
            (std::vector<LinearLayer>{{"attn_q", 2, 4},
                                      {"ffn_up_exps", 2, 32, 4, false, true, DType::bf16, WeightFormat::q4_0},
                                      {"lm_head", 3, 32, 1, false, true, DType::bf16, WeightFormat::q8_0}}));
  EXPECT_EQ(model.notes, std::vector<std::string>{"1 matrices are Q2_K, which is not supported, and are left out"});
}

}  // namespace
}  // namespace samebit
