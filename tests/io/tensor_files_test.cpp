#include <sys/stat.h>

#include "io/checkpoint.hpp"
#include "io/io_test.hpp"
#include "io/npy.hpp"
#include "io/sample_files.hpp"
#include "io/tensor_file.hpp"

namespace samebit {
namespace {

using TensorFiles = InFolder;

std::string entry(std::string_view name, std::string_view type, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, type, shape, offsets);
}

std::string file_of(const std::string& entries, std::string_view data) {
  return safetensors_bytes("{" + entries + "}", data);
}

Checkpoint open(const std::string& bytes) { return Checkpoint(own_bytes("file", bytes)); }

TEST(Safetensors, RefusesEachInconsistency) {
  const std::string good = entry("x", "F32", "[2]", "[0,8]");
  const std::vector<std::pair<std::string, std::string>> cases{
      {entry("x", "F32", "[3]", "[0,12]"), "truncated"},
      {entry("x", "F32", "[3]", "[0,8]"), "takes 12 bytes"},
      {entry("x", "I64", "[2]", "[0,8]"), "takes 16 bytes"},
      {entry("x", "F32", "[1]", "[0,4]"), "4 bytes of the data belong to no tensor"},
      {entry("x", "F32", "[2]", "[8,0]"), "before it begins"},
      {entry("x", "F32", "[-2]", "[0,8]"), "whole numbers"},
      {entry("x", "F32", "[2.5]", "[0,8]"), "whole numbers"},
      {entry("x", "F32", "[2]", "[0,18446744073709551615]"), "data_offsets"},
      {entry("x", "F32", "[2]", "[0]"), "data_offsets"},
      {entry("x", "F32", "[4611686018427387906]", "[0,8]"), "too large"},
      {entry("x", "F32", "[0,4294967296,4294967296]", "[0,0]"), "too large"},
      {good + "," + entry("y", "F32", "[1]", "[4,8]"), "'y' overlaps"},
      {good + "," + good, "'x' appears twice"},
      {R"("x":7)", "needs a dtype"},
      {good + ",", "invalid JSON"},
      {R"("__metadata__":)" + std::string(100'000, '['), "nests deeper"},
  };
  EXPECT_EQ(open(file_of(good, "12345678")).tensor("x").bytes.data, "12345678");
  for (const auto& test : cases) EXPECT_TRUE(refused([&] { open(file_of(test.first, "12345678")); }, test.second));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string bytes = file_of(entry("x", "F16", "[2,2]", "[0,8]"), "12345678");
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(refused([&] { open(bytes.substr(0, size)); }, "truncated")) << size;
  }
}

TEST(Safetensors, NamesFilesOfOtherKinds) {
  EXPECT_TRUE(refused([] { open("PK\x03\x04 and so on"); }, "zip archive"));
  EXPECT_TRUE(refused([] { open("version https://git-lfs.github.com/spec/v1\n"); }, "git lfs pull"));
  EXPECT_TRUE(refused([] { open("<!DOCTYPE html><html>"); }, "not a safetensors file"));
}

TEST(Safetensors, OtherTypesMatterOnlyWhenAskedForAndDataNeedsNoAlignment) {
  const std::string entries = entry("mask", "BOOL", "[1]", "[0,1]") + "," + entry("x", "F32", "[1]", "[1,5]") + "," +
                              entry("later", "NEW", "[7]", "[5,6]") + "," + entry("none", "BF16", "[0,3]", "[1,1]");
  for (const char* padding : {"", " ", "  ", "   "}) {
    const HostTensor x = open(file_of(entries + padding, "mabcdn")).tensor("x");
    EXPECT_EQ(x.bytes.data, "abcd");
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(x.view().data()) % 4, 0);
  }
  const Checkpoint file = open(file_of(entries, "mabcdn"));
  EXPECT_EQ(file.tensor("none").shape, (Shape{0, 3}));
  EXPECT_TRUE(refused([&] { std::ignore = file.tensor("mask"); }, "'mask' is BOOL"));
  EXPECT_TRUE(refused([&] { std::ignore = file.tensor("non"); }, "it holds 'none'"));
}

TEST(Safetensors, ReadsAHeaderOfManyTensors) {
  constexpr int count = 30'000;
  std::string entries = R"("__metadata__":{"note":"NaN \" Infinity"})";
  for (int i = 0; i < count; ++i)
    entries += "," + entry(std::to_string(i), "U8", "[]", fmt::format("[{},{}]", i, i + 1));
  EXPECT_EQ(open(file_of(entries, std::string(count, 'x'))).entries().size(), count);
}

TEST_F(TensorFiles, ShardsAreFoundThroughTheirIndexOrTheirFolder) {
  write("1.safetensors", file_of(entry("x", "F16", "[1]", "[0,2]"), "xx"));
  write("2.safetensors", file_of(entry("y", "F16", "[1]", "[0,2]"), "yy"));
  EXPECT_EQ(Checkpoint(folder).tensor("y").bytes.data, "yy");

  write("copy.safetensors", file_of(entry("y", "F16", "[1]", "[0,2]"), "zz"));
  EXPECT_TRUE(refused([&] { Checkpoint{folder}; }, "'y' is in several files"));

  const auto index = [&](std::string_view y) {
    return write("model.safetensors.index.json",
                 fmt::format(R"({{"weight_map":{{"x":"1.safetensors","y":"{}"}}}})", y));
  };
  EXPECT_EQ(Checkpoint(index("copy.safetensors")).tensor("y").bytes.data, "zz");
  EXPECT_EQ(Checkpoint(folder).tensor("y").bytes.data, "zz");
  EXPECT_TRUE(refused([&] { Checkpoint{index("1.safetensors")}; }, "'y' should be in 1.safetensors"));
  EXPECT_TRUE(refused([&] { Checkpoint{index("3.safetensors")}; }, "3.safetensors: No such file"));
  EXPECT_TRUE(refused([&] { Checkpoint{index("../2.safetensors")}; }, "beside the index"));
}

HostTensor npy(char version, std::string_view descr, std::string_view fortran, std::string_view shape,
               std::string_view data) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", descr, fortran, shape);
  return read_npy(own_bytes("file", npy_bytes(version, header, data)));
}

TEST(Npy, ReadsEveryVersionAndOrder) {
  for (const char version : {1, 2, 3}) EXPECT_EQ(npy(version, "'<f4'", "False", "(1,)", "abcd").bytes.data, "abcd");
  EXPECT_EQ(npy(1, "'>f4'", "False", "()", "abcd").bytes.data, "dcba");
  EXPECT_EQ(npy(1, "'<f2'", "True", "(2L, 3L)", "aabbccddeeff").bytes.data, "aacceebbddff");
  EXPECT_EQ(npy(1, "'<f2'", "True", "(0, 3)", "").shape, (Shape{0, 3}));
}

TEST(Npy, RefusesWhatItCannotRead) {
  EXPECT_TRUE(refused([] { npy(4, "'<f4'", "False", "(1,)", "abcd"); }, "version 4"));
  EXPECT_TRUE(refused([] { npy(1, "'<f8'", "False", "(1,)", "abcdefgh"); }, "float64"));
  EXPECT_TRUE(refused([] { npy(1, "'<u4'", "False", "(1,)", "abcd"); }, "astype('int64')"));
  EXPECT_TRUE(refused([] { npy(1, "'|V2'", "False", "(1,)", "ab"); }, "bf16"));
  EXPECT_TRUE(refused([] { npy(1, "[('x', '<f4')]", "False", "(1,)", "abcd"); }, "named fields"));
  EXPECT_TRUE(refused([] { npy(1, "'<f4'", "False", "(2,)", "abcd"); }, "truncated"));
  EXPECT_TRUE(refused([] { npy(1, "'<f2'", "False", "(1,)", "abcd"); }, "2 bytes follow"));
  EXPECT_TRUE(refused([] { npy(1, "'<f4'", "False", "(-1,)", "abcd"); }, "damaged"));
  EXPECT_TRUE(refused([] { npy(1, "'<f4'", "False", "(4611686018427387905,)", "abcd"); }, "too large"));
  EXPECT_TRUE(refused([] { npy(1, "'<f4'", "True", "(1,1,1,1,1,1,1,1,1)", "abcd"); }, "9 axes"));
}

TEST_F(TensorFiles, WhatIsSavedLoadsAgain) {
  const std::vector<float> memory{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  for (const Shape& shape : {Shape{}, Shape{6}, Shape{2, 3}, Shape{2, 0, 3}, Shape{1, 1, 1, 1, 1, 1, 2, 3}}) {
    for (const DType dtype : {DType::f32, DType::f16, DType::i32, DType::i64, DType::i8}) {
      for (const char* name : {"t.npy", "t.safetensors"}) {
        const Tensor saved(memory.data(), dtype, shape);
        save_tensor(folder / name, "out", saved);
        const HostTensor loaded = load_tensor((folder / name).string(), "a").tensor;
        EXPECT_EQ(loaded.shape, shape);
        EXPECT_EQ(loaded.dtype, dtype);
        EXPECT_EQ(loaded.bytes.data, dense_bytes(saved));
      }
    }
  }
}

TEST_F(TensorFiles, ColonsMayStandInPathsAndInNames) {
  const std::string file =
      write("12:30.safetensors",
            file_of(entry("kernel:0", "F16", "[1]", "[0,2]") + "," + entry("b", "F16", "[1]", "[2,4]"), "kkbb"));
  EXPECT_EQ(load_tensor(file + ":kernel:0", "b").tensor.bytes.data, "kk");
  EXPECT_EQ(load_tensor(file, "b").tensor.bytes.data, "bb");
  EXPECT_TRUE(refused([&] { load_tensor(file, "a"); }, "FILE:TENSOR"));
}

TEST_F(TensorFiles, PipesAndFoldersAreNeitherReadNorReplaced) {
  const std::filesystem::path pipe = folder / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_TRUE(refused([&] { map_file(pipe); }, "not a regular file"));
  EXPECT_TRUE(refused([&] { require_writable(pipe); }, "not a regular file"));
  EXPECT_TRUE(refused([&] { require_writable(folder); }, "not a folder"));
  EXPECT_TRUE(refused([&] { require_writable(folder / "none" / "out.npy"); }, "No such file"));
  EXPECT_TRUE(refused([&] { require_savable(folder / "out.npy", DType::bf16); }, "cannot hold bf16"));
}

}  // namespace
}  // namespace samebit
