#include "contract/packed_panels.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace samebit {
namespace {

constexpr int run_length = 16;
constexpr std::uint32_t each_byte = 0x01010101U;

template <class Word>
Word word_at(const void* bytes) {
  Word word{};
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

int number_in(const std::uint8_t* block, const BitArray& array, int index) {
  return (block[array.byte_of(index)] >> array.shift_of(index)) & ((1 << array.bits) - 1);
}

/// A plane's bits of a quad, one in each byte, from the run that begins with the block's weight `first`.
inline std::uint32_t quad_in(const std::uint8_t* block, const BitArray& plane, int first, int quad) {
  const auto pair_at = [&](int element) -> std::uint32_t {
    const int index = first + k_in_run(quad, element);
    if (plane.width == 1) return number_in(block, plane, index) | number_in(block, plane, index + 1) << 8;
    return word_at<std::uint16_t>(block + plane.byte_of(first) + (index - first)) >> plane.shift_of(first);
  };
  const std::uint32_t codes = (pair_at(0) | pair_at(2) << 16) & each_byte * ((1U << plane.bits) - 1);
  return plane.bits == 8 ? codes ^ each_byte * 0x80 : codes;
}

int small_integer(const BlockFormat& file, const std::uint8_t* block, bool of_offsets, int group) {
  const std::uint8_t* bytes = block + file.integers_at;
  if (file.integers == BlockFormat::Integers::bytes) return (bytes[group] ^ 0x80) - 0x80;
  if (file.integers == BlockFormat::Integers::six_bits) {
    return (number_in(bytes, {0, 4, 8}, group) | number_in(bytes, {8, 2, 4}, group) << 4) - 32;
  }
  // The first four have a byte each. Its two spare bits are the high ones of the last four.
  const int own = bytes[(of_offsets ? 4 : 0) + group % 4];
  return group < 4 ? own & 63 : number_in(bytes, {8, 4, 4}, (of_offsets ? 4 : 0) + group % 4) | (own >> 6) << 4;
}

/// A template, so that the tables are constants and a repack runs at about the speed of a disk.
template <WeightFormat format>
void repack_row(const WeightBlocks& row, std::uint32_t* words) {
  constexpr PackedFormat packed = packed_format(format);
  constexpr BlockFormat file = block_format(format);
  const auto* blocks = reinterpret_cast<const std::uint8_t*>(row.blocks.data());
  const auto k = static_cast<std::uint64_t>(row.k);
  for (std::uint64_t start = 0; start < k; start += panel_depth, words += packed.panel_words()) {
    std::array<std::uint32_t, packed.slots()> slots{};
    const auto put = [&](const PackedField& field, std::uint32_t bits) { slots[field.slot] |= bits << field.shift; };
#pragma GCC unroll 8
    for (int run = 0; run < panel_depth / run_length; ++run) {
      const std::uint64_t at = start + run * run_length;
      if (at >= k) break;
      const std::uint8_t* block = blocks + at / file.weights * file.bytes;
      const auto first = static_cast<int>(at % file.weights);
      for (int quad = 0; quad < 4; ++quad) {
        put(packed.code_field(0, run, quad), quad_in(block, file.planes[0], first, quad));
        if constexpr (packed.planes() == 2) {
          put(packed.code_field(1, run, quad), quad_in(block, file.planes[1], first, quad));
        }
      }
      if (run * run_length % packed.group != 0) continue;
      for (int kind = 0; kind < (packed.has_offsets ? 2 : 1); ++kind) {
        const bool of_offsets = kind == 1;
        const PackedField field = packed.group_field(of_offsets, run * run_length / packed.group);
        if constexpr (packed.scales == PackedFormat::Scales::f32) {
          put(field, word_at<std::uint32_t>(&row.scales[at / block_depth]));
        } else if constexpr (packed.scales == PackedFormat::Scales::f16) {
          put(field, word_at<std::uint16_t>(block + file.scale_byte(0, of_offsets)));
        } else {
          put(field, small_integer(file, block, of_offsets, first / packed.group) + PackedFormat::integer_bias);
          // The factor takes the minimum's minus sign. On the integer, it would be lost where that is 0.
          put(packed.factor_field(of_offsets), of_offsets ? word_at<std::uint16_t>(block + file.offset_at) ^ 0x8000U
                                                          : word_at<std::uint16_t>(block + file.scale_at));
        }
      }
    }
    for (int slot = 0; slot < packed.slots(); ++slot) words[slot * panel_rows] = slots[slot];
  }
}

template <std::size_t... formats>
constexpr auto row_repackers(std::index_sequence<formats...> /*all*/) {
  return std::array{&repack_row<static_cast<WeightFormat>(formats)>...};
}

/// Where a row's word of the first slot of its first panel lies.
std::int64_t first_word(const PackedFormat& packed, std::int64_t k, std::int64_t row) {
  return packed.words(row - row % panel_rows, k) + row % panel_rows;
}

}  // namespace

std::vector<std::uint32_t> repack(const WeightBlocks& weights) {
  static constexpr auto repackers = row_repackers(std::make_index_sequence<packed_formats.size()>());
  const PackedFormat& packed = packed_format(weights.format);
  std::vector<std::uint32_t> words(packed.words(weights.n, weights.k));
  for (std::int64_t row = 0; row < weights.n && !words.empty(); ++row) {
    repackers.at(static_cast<std::size_t>(weights.format))(rows_of(weights, row, 1),
                                                           &words[first_word(packed, weights.k, row)]);
  }
  return words;
}

std::vector<std::uint32_t> random_panels(WeightFormat format, std::int64_t n, std::int64_t k, std::uint64_t seed) {
  return repack(random_blocks(format, n, k, seed));
}

WeightRow::WeightRow(WeightFormat format, const void* panels, std::int64_t k, std::int64_t row)
    : group(packed_format(format).group), codes(k) {
  const PackedFormat& packed = packed_format(format);
  std::int64_t panel = first_word(packed, k, row);
  const auto read = [&](const PackedField& field, int element = 0) {
    const auto* word = static_cast<const std::byte*>(panels) + (panel + field.slot * panel_rows) * 4;
    return (word_at<std::uint32_t>(word) >> (field.shift + 8 * element)) & field.mask();
  };
  const auto group_value = [&](bool of_offsets, int index) {
    const std::uint32_t bits = read(packed.group_field(of_offsets, index));
    if (packed.scales == PackedFormat::Scales::f32) return float_of(bits);
    if (packed.scales == PackedFormat::Scales::f16) return decode(DType::f16, bits);
    return decode(DType::f16, read(packed.factor_field(of_offsets))) *
           static_cast<float>(static_cast<int>(bits) - PackedFormat::integer_bias);
  };
  for (std::int64_t start = 0; start < k; start += panel_depth, panel += packed.panel_words()) {
    const auto depth = static_cast<int>(std::min<std::int64_t>(panel_depth, k - start));
    for (int run = 0; run < depth / run_length; ++run) {
      for (int quad = 0; quad < 4; ++quad) {
        for (int element = 0; element < 4; ++element) {
          std::uint32_t code = read(packed.code_field(0, run, quad), element);
          if (packed.planes() == 2) code |= read(packed.code_field(1, run, quad), element) << packed.plane_bits[0];
          codes[start + run * run_length + k_in_run(quad, element)] =
              static_cast<std::int8_t>(static_cast<int>(code) - packed.zero);
        }
      }
    }
    for (int index = 0; index < depth / group; ++index) {
      scales.push_back(group_value(false, index));
      if (packed.has_offsets) offsets.push_back(group_value(true, index));
    }
  }
}

float WeightRow::weight(const Reals& reals, std::int64_t k) const {
  const std::int64_t index = k / group;
  const auto code = static_cast<float>(codes[k]);
  return offsets.empty() ? reals.multiply(scales[index], code) : reals.fma(scales[index], code, offsets[index]);
}

}  // namespace samebit
