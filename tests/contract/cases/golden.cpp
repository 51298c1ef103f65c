#include "contract/cases/golden.hpp"

#include <fmt/core.h>

#include <fstream>
#include <iterator>
#include <utility>

#include "base/hash.hpp"
#include "contract/packed_blocks.hpp"

namespace samebit::cases {
namespace {

// For A and B: ordinary, sparse, non-finite, widely spread, underflowing, overflowing, and subnormal times large.
std::vector<std::pair<Values, Values>> value_patterns(Format format) {
  const auto both = [](Values values) { return std::pair(values, values); };
  const bool f16 = format == Format::f16;
  return {both({}),
          both({.zeros_per_1024 = 900}),
          both({.zeros_per_1024 = 100, .non_finite_per_1024 = 2}),
          both(f16 ? Values{-24, 8} : Values{-45, 45}),
          both(f16 ? Values{-26, -13} : Values{-76, -66}),
          both(f16 ? Values{4, 14} : Values{56, 63}),
          f16 ? std::pair(Values{-25, -15}, Values{8, 14}) : std::pair(Values{-136, -126}, Values{115, 125})};
}

// Without an epilogue the operands are stored in their own format. With one they are f32, so that rounding counts too.
std::string hash_of(const Matmul& matmul, const Arithmetic& arithmetic, std::optional<DType> epilogue) {
  const Storage stored{.dtype = epilogue ? DType::f32 : storage_of(arithmetic.operands)};
  Recipe recipe{.m = 4, .n = 9, .k = 203, .arithmetic = arithmetic};
  if (epilogue) {
    recipe.out.storage.dtype = *epilogue;
    recipe.bias = Operand{{.dtype = DType::bf16}};
    recipe.c = Operand{{.dtype = DType::f16}};
    recipe.alpha = 0x1.333334p-1F;
    recipe.beta = -0x1.b33334p0F;
  }
  std::vector<std::byte> outputs;
  for (const auto& [a, b] : value_patterns(arithmetic.operands)) {
    recipe.a = {stored, a};
    recipe.b = {stored, b};
    ++recipe.seed;
    for (const std::byte byte : Inputs(recipe).result_of(matmul)) outputs.push_back(byte);
  }
  return sha256(outputs);
}

// Activations and scales: ordinary, sparse, non-finite, widely spread, underflowing, and around the integer dot's
// floor.
std::string packed_hash_of(const Matmul& matmul, Recipe recipe, DType dtype) {
  const Values scales{-12, -8};
  const bool f32_scales = recipe.packed == WeightFormat::int8;
  const std::vector<std::pair<Values, Values>> patterns{
      {{}, scales},
      {{.zeros_per_1024 = 1000}, {-12, -8, 300}},
      {{.non_finite_per_1024 = 1}, {-12, -8, 0, 20}},
      {{-24, 8}, {-26, 0}},
      {{-20, -16}, f32_scales ? Values{-130, -112} : Values{-25, -14}},
      {{-106, -100}, {-26, -18}}};
  recipe.m = 3;
  recipe.n = 18;
  recipe.k = recipe.packed && block_format(*recipe.packed).weights > block_depth ? 512 : 416;
  std::vector<std::byte> outputs;
  for (const auto& [a, b] : patterns) {
    recipe.a = {{.dtype = dtype}, a};
    recipe.b = {{.dtype = dtype}, b};
    ++recipe.seed;
    for (const std::byte byte : Inputs(recipe).result_of(matmul)) outputs.push_back(byte);
  }
  return sha256(outputs);
}

std::string packed_hashes(const Matmul& matmul) {
  constexpr Arithmetic int_dot{.contract = Contract::fma_ftz, .int_dot = true};
  std::string lines;
  const auto add = [&](std::optional<WeightFormat> format, const Arithmetic& arithmetic, DType dtype, bool norm) {
    Recipe recipe{.arithmetic = arithmetic, .packed = format};
    if (norm) recipe.norm = Operand{};
    lines +=
        fmt::format("{} {} weights={} norm={:d} {}\n", arithmetic.int_dot ? "int-dot" : name_of(arithmetic.contract),
                    name_of(dtype), format ? name_of(*format) : "none", norm, packed_hash_of(matmul, recipe, dtype));
  };
  for (const WeightFormat format : all_weight_formats) {
    add(format, {Contract::fma}, DType::f16, false);
    add(format, {Contract::fma_ftz}, DType::f32, false);
    add(format, {Contract::mma_hopper, Format::bf16}, DType::bf16, false);
    add(format, int_dot, DType::f32, false);
  }
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    add(std::nullopt, {}, dtype, true);
    add(WeightFormat::q4_0, int_dot, dtype, true);
  }
  return lines;
}

// Three segments; a window that starts inside a block; a query with no keys; then weights and values that underflow,
// scores that overflow, and non-finite values.
std::vector<AttentionRecipe> attention_recipes(Format format) {
  const bool f16 = format == Format::f16;
  const std::vector<SequenceRecipe> two_blocks{{.tokens = attention_block + 9, .queries = 2}};
  const Values huge = f16 ? Values{10, 15} : Values{58, 62};
  return {{.sequences = {{.tokens = 2 * attention_segment + 70, .queries = 2}}, .scale = 0x1.6a09e6p-4F},
          {.sequences = {{.tokens = attention_segment + 30, .start = 100 - attention_segment}},
           .heads = 2,
           .head_size = 96,
           .back = 99},
          {.sequences = {{.tokens = 3, .queries = 4, .start = 5}}, .head_size = 256, .scale = 0x1p-6F},
          {.sequences = two_blocks, .head_size = 128, .scale = 1, .v = f16 ? Values{-24, 8} : Values{-45, 45, 900}},
          {.sequences = two_blocks, .v = f16 ? Values{-26, -13} : Values{-130, -120}},
          {.sequences = two_blocks, .scale = min_attention_scale, .q = huge, .k = huge},
          {.sequences = two_blocks, .ahead = unlimited_reach, .v = {.non_finite_per_1024 = 8}}};
}

std::string attention_hashes(const Attention& attention) {
  std::string lines;
  for (const Arithmetic& arithmetic : all_arithmetic()) {
    std::vector<std::byte> outputs;
    for (AttentionRecipe recipe : attention_recipes(arithmetic.operands)) {
      recipe.arithmetic = arithmetic;
      recipe.dtype = storage_of(arithmetic.operands);
      for (const std::byte byte : AttentionInputs(recipe).result_of(attention)) outputs.push_back(byte);
    }
    lines += fmt::format("attention {} {} {}\n", name_of(arithmetic.contract), name_of(arithmetic.operands),
                         sha256(outputs));
  }
  return lines;
}

// Every kind of value, with a stride, a dilation and groups. Then ordinary values in another layout, with sequences
// of 70 or 72 products, which a matmul's pieces would cut elsewhere.
std::vector<ConvRecipe> conv_recipes(Format format) {
  std::vector<ConvRecipe> recipes;
  const DType stored = storage_of(format);
  for (const auto& [a, b] : value_patterns(format)) {
    recipes.push_back({.shape = {2, 6, 4, 2, {4, 3, 2, 1}, {4, 2, 1, 2, 2}},
                       .tensors = {{.dtype = stored, .values = a}, {.dtype = stored, .values = b}, {.values = b}},
                       .seed = recipes.size()});
  }
  const ConvOperand last{.order = channels_last};
  for (const int k_pieces : {1, 4}) {
    recipes.push_back({.shape = {1, 2, 2, 1, {9, 7, 1, 3}, {8, 5, 1, 2}},
                       .arithmetic = {.k_pieces = k_pieces},
                       .tensors = {last, last, last},
                       .bias = ConvOperand{.dtype = DType::bf16}});
  }
  return recipes;
}

std::string conv_hashes(const Conv& conv) {
  std::string lines;
  for (const ConvDirection direction : all_conv_directions) {
    for (const Arithmetic& arithmetic : all_arithmetic()) {
      std::vector<std::byte> outputs;
      for (ConvRecipe recipe : conv_recipes(arithmetic.operands)) {
        recipe.direction = direction;
        recipe.arithmetic = {arithmetic.contract, arithmetic.operands, recipe.arithmetic.k_pieces};
        // In f32, the result shows every bit of a sum.
        recipe.tensors[result_of(direction)].dtype = DType::f32;
        if (direction == ConvDirection::grad_input) recipe.tensors.y.values = recipe.tensors.x.values;
        for (const std::byte byte : ConvInputs(recipe).result_of(conv)) outputs.push_back(byte);
      }
      lines += fmt::format("{} {} {} {}\n", name_of(direction), name_of(arithmetic.contract),
                           name_of(arithmetic.operands), sha256(outputs));
    }
  }
  return lines;
}

}  // namespace

std::string contract_hashes(const Matmul& matmul, const Attention& attention, const Conv& conv) {
  std::string lines;
  for (Arithmetic arithmetic : all_arithmetic()) {
    for (const int k_pieces : {1, 2, 8}) {
      arithmetic.k_pieces = k_pieces;
      for (const auto epilogue : {std::optional<DType>(), {DType::f32}, {DType::f16}, {DType::bf16}}) {
        lines += fmt::format("{} {} k_pieces={} epilogue={} {}\n", name_of(arithmetic.contract),
                             name_of(arithmetic.operands), k_pieces, epilogue ? name_of(*epilogue) : "none",
                             hash_of(matmul, arithmetic, epilogue));
      }
    }
  }
  return lines + packed_hashes(matmul) + attention_hashes(attention) + conv_hashes(conv);
}

std::string golden_contract_hashes() {
  std::ifstream file("tests/data/contract-hashes.txt");
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace samebit::cases
