#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "contract/packed.hpp"
#include "samebit/quantize.hpp"

// Packed weights as files hold them: a row is a list of blocks.
namespace samebit {

/// Small numbers in a block. The first `width` lie in the low bits of as many bytes, the next ones above them, and so
/// on until those bytes are full.
struct BitArray {
  int start = 0, bits = 0, width = 1;

  [[nodiscard]] constexpr int byte_of(int index) const {
    return start + index / (width * 8 / bits) * width + index % width;
  }
  [[nodiscard]] constexpr int shift_of(int index) const { return index / width * bits % 8; }
};

struct BlockFormat {
  /// How a block with two levels of scales holds its groups' small integers.
  enum class Integers : std::uint8_t {
    none,
    bytes,             ///< Signed.
    six_bits,          ///< 16 scales plus 32: their low four bits, then their high two.
    scales_and_minima  ///< 8 of each, of six bits. A minimum is subtracted.
  };
  static constexpr int absent = -1;

  int weights;
  int bytes;
  std::array<BitArray, 2> planes;  ///< As `PackedFormat::plane_bits`. Codes of 8 bits are signed.
  int scale_at;                    ///< An f16: the scale, or with two levels its factor.
  int offset_at = absent;          ///< The same for the offset.
  Integers integers = Integers::none;
  int integers_at = absent;

  [[nodiscard]] constexpr std::int64_t scale_byte(std::int64_t block, bool of_offsets) const {
    return block * bytes + (of_offsets ? offset_at : scale_at);
  }
  [[nodiscard]] constexpr std::int64_t row_bytes(std::int64_t k) const { return k / weights * bytes; }
};

/// By WeightFormat.
inline constexpr std::array<BlockFormat, packed_formats.size()> block_formats{{
    {32, 18, {{{2, 4, 16}}}, 0},
    {32, 20, {{{4, 4, 16}}}, 0, 2},
    {32, 22, {{{6, 4, 16}, {2, 1, 1}}}, 0},
    {32, 24, {{{8, 4, 16}, {4, 1, 1}}}, 0, 2},
    {32, 34, {{{2, 8, 32}}}, 0},
    {256, 110, {{{32, 2, 32}, {0, 1, 32}}}, 108, BlockFormat::absent, BlockFormat::Integers::six_bits, 96},
    {256, 144, {{{16, 4, 32}}}, 0, 2, BlockFormat::Integers::scales_and_minima, 4},
    {256, 176, {{{48, 4, 32}, {16, 1, 32}}}, 0, 2, BlockFormat::Integers::scales_and_minima, 4},
    {256, 210, {{{0, 4, 64}, {128, 2, 32}}}, 208, BlockFormat::absent, BlockFormat::Integers::bytes, 192},
    {32, 32, {{{0, 8, 32}}}, BlockFormat::absent},
}};

constexpr const BlockFormat& block_format(WeightFormat format) {
  return block_formats[static_cast<std::size_t>(format)];
}

inline constexpr std::array all_weight_formats{
    WeightFormat::q4_0, WeightFormat::q4_1, WeightFormat::q5_0, WeightFormat::q5_1, WeightFormat::q8_0,
    WeightFormat::q3_k, WeightFormat::q4_k, WeightFormat::q5_k, WeightFormat::q6_k, WeightFormat::int8};

constexpr std::string_view name_of(WeightFormat format) { return packed_format(format).name; }
/// In either case of letters.
WeightFormat parse_weight_format(std::string_view name);

/// Throws unless `format` is one, and can hold weights [n, k].
void check_weight_shape(WeightFormat format, std::int64_t n, std::int64_t k);
/// Throws unless the shape is sound and the memory has just its size.
void check_blocks(const WeightBlocks& weights);

/// Zeroed memory for a shape that has been checked.
QuantizedWeight empty_blocks(WeightFormat format, std::int64_t n, std::int64_t k);
/// `count` rows from `first` on, or as many as there are.
WeightBlocks rows_of(const WeightBlocks& weights, std::int64_t first, std::int64_t count);
/// Stores a block's scale, or its offset, rounded to the format's type. With two levels that is the factor.
void set_block_scale(QuantizedWeight& weights, std::int64_t block, float value, bool of_offsets = false);
/// Multiplies both.
void multiply_block(QuantizedWeight& weights, std::int64_t block, float factor);
void negate_block_into(QuantizedWeight& weights, std::int64_t from, std::int64_t to);

/// Random codes, and scales of either sign that keep weights below about 2. They are the same on every machine.
QuantizedWeight random_blocks(WeightFormat format, std::int64_t n, std::int64_t k, std::uint64_t seed);

}  // namespace samebit
