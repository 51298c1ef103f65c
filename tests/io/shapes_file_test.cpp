#include "io/shapes_file.hpp"

#include <gmock/gmock.h>

#include <array>

#include "io/io_test.hpp"

namespace samebit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using enum ShapeColumn::Kind;

constexpr std::array<ShapeColumn, 7> keys{{{"m", extent},
                                           {"n", extent},
                                           {"k", extent},
                                           {"dtype", word},
                                           {"trans_b", flag},
                                           {"beta", real},
                                           {"k_pieces", whole}}};

Shapes read(std::string_view text, const char* file = "shapes.csv") {
  return read_shapes({file, text}, "matmul", keys);
}

/// Each row's values in the order of `keys`, then its count.
std::string values(std::string_view text) {
  std::string all;
  for (const ShapeRow& row : read(text).rows) {
    for (const ShapeColumn& column : keys) {
      if (const auto value = row.problem.text(column.key)) all += *value + ' ';
    }
    all += fmt::format("x{};", row.count);
  }
  return all;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8}) bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

TEST(ShapesFile, ReadsTheSameHoweverItWasSaved) {
  for (const std::string& text : std::vector<std::string>{
           "op,m,n,k,dtype,count\nmatmul,1,4096,64,bf16,2\nmatmul,8,16,32,f32,1\n",
           "m;n;k;dtype;count\r\n1;4096;64;bf16;2\r\n8;16;32;f32;",
           "m\tn\tk\tdtype\tcount\t\t\r1\t4096\t64\tbf16\t2\t\t\r\t\t\t\r8\t16\t32\tf32\r\x1A",
           "| m | n | k | dtype | count |\n|--:|---|---|---|---|\n| 1 | 4096 | 64 | bf16 | 2 |\n|8|16|32|f32|1|",
           "  m     n   k  dtype count\n  1  4096  64   bf16     2\n  8    16  32    f32     1\n",
           "\uFEFF\"Count\", K ,N,M,DType,Op\n\n\"2\", 64 ,\"4,096\",1,BFloat16,MatMul\n,,,\n1,32,16,8,torch.float,",
           "sep=~\nm~n~k~dtype~count\n1~4096~64~bf16~2\n8~16~32~fp32~NA\n",
           "By m, n, k\n5\"; \"open\n\nm;n;k;dtype;count\n1,00;4.096;64;bf16;2\n8;16;32;f32;1\nTotal;;;;3",
           "# m,n,k,dtype,count\n1,4096,64,bf16,2\n#2,2,2,f16,1\n8,16,32,f32,1\n",
           ",m,n,k,dtype,count (calls),note\n0,1.0,4.096E+03,64.0,bf16,2.0,\"a, \"\"b\"\"\nc\"\n1,8,16,32,f32,1,\n",
           "m,n,k,dtype,count\n1,4096,64,bf16,2\n\xEF\xBB\xBFm,n,k,dtype,count\nDecoding\n8,16,32,f32,1\n",
           "m;n;k;dtype;count\n'1;4\u202F096;=\"64\";bf16;+2\n8\u00A0;16;32;f32;1\n",
           utf16(u"\uFEFFm\tn\tk\tdtype\tcount\r\n1\t4096\t64\tbf16\t2\r\n8\t16\t32\tf32\t1\r\n", false),
           utf16(u"m,n,k,dtype,count\n1,4096,64,bf16,2\n8,16,32,f32,1\n", true),
       }) {
    EXPECT_EQ(values(text), "1 4096 64 bf16 x2;8 16 32 f32 x1;") << text;
  }
}

TEST(ShapesFile, KeepsNamesAndLines) {
  const Shapes shapes = read(
      "Title\r\nLayer,m,n,k\r\n\"two\r\nlines\",1,1,1\r\n\r\ngr\xF6\xDF"
      "e,2,2,2\r\n");
  ASSERT_EQ(shapes.rows.size(), 2);
  EXPECT_EQ(shapes.rows[0].line, 3);
  EXPECT_EQ(shapes.rows[1].line, 6);
  EXPECT_EQ(shapes.rows[1].name, "größe");
  EXPECT_EQ(read(utf16(u"\uFEFFname,m,n,k\n層😀,1,1,1", true)).rows.at(0).name, "層😀");
  EXPECT_EQ(read("name,op,m,n,k\nsum,matmul,1,1,1\nTotal,,1,1,1").rows.size(), 1);
}

TEST(ShapesFile, ReadsFlagsAndRealsAsSpreadsheetsWriteThem) {
  EXPECT_EQ(values("m;n;k;Trans B;beta\n1;1;1;TRUE;0,5\n1;1;1;no;1E0\n1;1;1;1.0;\n"),
            "1 1 1 1 0.5 x1;1 1 1 0 1 x1;1 1 1 1 x1;");
}

TEST(ShapesFile, LetsTheRestOfTheFileDecideWhatAMarkMeans) {
  EXPECT_EQ(values("m;n;k\n1.000;4.096;2"), "1000 4096 2 x1;");
  EXPECT_EQ(values("m;n;k\n1.000;4096.000;2"), "1 4096 2 x1;");
  EXPECT_EQ(values("m,n,k\n\"1,000\",\"1,28,256\",2"), "1000 128256 2 x1;");
  EXPECT_TRUE(refused([] { read("m;n;k\n1.000;2;2"); }, "line 2: m is '1.000', which may mean 1 or 1000"));
  EXPECT_TRUE(refused([] { read("m;n;k\n1,000;4.096;4,096"); }, "may mean 1000 or 1"));
}

TEST(ShapesFile, SaysWhatItPassesOverOrAssumes) {
  EXPECT_THAT(read("name,m,n,k,notes\na,1,1,1,b").notes, ElementsAre());
  EXPECT_THAT(read("m,n,k,precision\n1,1.28E+05,1,f16\nTotal,2,3").notes,
              ElementsAre(HasSubstr("line 1: ignoring the unknown column 'precision'"),
                          HasSubstr("line 3: skipping 'Total'"), HasSubstr("line 2: reading n '1.28E+05' as 128000")));
}

TEST(ShapesFile, NamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"m,n,k,dtpye\n1,1,1,f16", "line 1: unknown column 'dtpye'; write dtype"},
      {"m,n,k,counts\n1,1,1,2", "write count"},
      {"m,n,k,k_peice\n1,1,1,2", "write k_pieces"},
      {"\nop,m,n,count\nmatmul,1,1,1", "line 2: the header has no column k"},
      {"m,n,k,M\n1,1,1,1", "the column m is there twice"},
      {"1,2,3\n4,5,6", "needs a header like op,m,n,k"},
      {"1,2,3\nm,n,k\n4,5,6", "line 1: this looks like a shape, but the header comes later"},
      {"m,n,k\n\n", "no shape below the header on line 1"},
      {"m,n,k\n1,1,1\n1,14,336,64", "line 3: it has 4 cells and the header has 3"},
      {"m,n,k,note\n1,4,096,64", "line 2: 4,096 is two cells"},
      {"m,n,k\n1,1,1\n2;2;2", "line 3: its cells are not separated by ','"},
      {"m,n,k\n1,,1", "line 2: the column n has no value"},
      {"m,n,k\n1,1,1\n16", "line 3: the column n has no value"},
      {"m,n,k,count\n1,1,1,2.5", "line 2: matmul: count cannot be '2.5'"},
      {"m,n,k,name\n1,1,1,\"a\n2,2,2,b", "line 2: a quote opens here and is never closed"},
      {"m,n,k,name\n1,1,1,\"a\n2,2,2,\"b\n", "line 2: a quote opens here and closes inside a cell of line 3"},
      {std::string("m,n,k\n1,1\0,1", 12), "not text"},
      {"\xFF\xFEm", "not text"},
      {"PK\x03\x04....", "zip archive"},
  };
  for (const auto& each : cases) EXPECT_TRUE(refused([&] { read(each.first); }, each.second));
  EXPECT_TRUE(refused([] { read("PK\x03\x04....", "shapes.XLSX"); }, "save the sheet as CSV"));
}

TEST(ShapesFile, HasLimits) {
  std::string text = "m,n,k\n";
  for (std::size_t row = 0; row < max_shape_rows; ++row) text += "1,1,1\n";
  EXPECT_EQ(read(text).rows.size(), max_shape_rows);
  EXPECT_TRUE(refused([&] { read(text + "1,1,1"); }, "limit of 100000"));
  EXPECT_TRUE(refused([] { read("m,n,k\n" + std::string(max_csv_columns, ',')); }, "more cells than the limit"));
  EXPECT_TRUE(refused([] { read(std::string(max_shapes_bytes + 1, ' ')); }, "over the limit"));
}

}  // namespace
}  // namespace samebit
