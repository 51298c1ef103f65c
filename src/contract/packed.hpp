#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/math.hpp"
#include "samebit/weight_format.hpp"

// Packed weights as every back end reads them. A weight is `scale * (code - zero) + offset`, with an unsigned code, and
// a scale and an offset that a group of 16 or 32 along K shares.
//
// Weights [n, k] lie in panels of 16 rows by 128 k, first along K and then along N, padded with zero words. A panel is
// a list of slots, and a slot is one 32-bit word of each of the 16 rows: a SIMD vector, or neighbouring threads' loads.
namespace samebit {

inline constexpr int panel_rows = 16;
inline constexpr int panel_depth = 128;
inline constexpr int block_depth = 32;  ///< What the integer-dot contract quantises together.

/// A run of 16 along K has four quads of four weights. A quad is what one lane of a matrix instruction holds.
constexpr int k_in_run(int quad, int element) { return 2 * quad + element % 2 + element / 2 * 8; }

/// Bits of a row's word in a slot.
struct PackedField {
  int slot = 0, shift = 0, bits = 0;

  [[nodiscard]] constexpr std::uint32_t mask() const { return bits == 32 ? ~0U : (1U << bits) - 1; }
};

struct PackedFormat {
  enum class Scales : std::uint8_t {
    f16,
    f32,
    two_level,  ///< A panel's f16 factor times a group's small integer, which is exact in f32.
  };

  std::string_view name;
  std::array<int, 2> plane_bits;  ///< A code's low bits, then its high ones; 0 for none.
  int zero;
  int group;
  Scales scales;
  bool has_offsets;

  /// What is added to a small integer, so that it is stored unsigned.
  static constexpr int integer_bias = 128;

  [[nodiscard]] constexpr int planes() const { return plane_bits[1] == 0 ? 1 : 2; }
  [[nodiscard]] constexpr int groups() const { return panel_depth / group; }
  [[nodiscard]] constexpr int code_slots() const { return 4 * (plane_bits[0] + plane_bits[1]); }
  [[nodiscard]] constexpr int slots() const { return group_field(has_offsets, groups() - 1).slot + 1; }
  [[nodiscard]] constexpr int panel_words() const { return slots() * panel_rows; }

  /// A plane's bits of a quad's first code, in one of the panel's 8 runs. Element i lies 8 * i bits higher.
  [[nodiscard]] constexpr PackedField code_field(int plane, int run, int quad) const {
    const int bits = plane_bits[plane];
    return {(plane * plane_bits[0] + run * bits / 8) * 4 + quad, run * bits % 8, bits};
  }
  /// With two levels: the f16 factor of the panel's scales, or of its offsets.
  [[nodiscard]] constexpr PackedField factor_field(bool of_offsets) const {
    return {code_slots(), of_offsets ? 16 : 0, 16};
  }
  /// A group's scale or offset, or with two levels its small integer.
  [[nodiscard]] constexpr PackedField group_field(bool of_offsets, int index) const {
    const bool is_two_level = scales == Scales::two_level;
    const int bits = is_two_level ? 8 : (scales == Scales::f16 ? 16 : 32);
    const int bit = ((of_offsets ? groups() : 0) + index) * bits;
    return {code_slots() + (is_two_level ? 1 : 0) + bit / 32, bit % 32, bits};
  }

  [[nodiscard]] constexpr std::int64_t words(std::int64_t n, std::int64_t k) const {
    return ceil_div<std::int64_t>(n, panel_rows) * ceil_div<std::int64_t>(k, panel_depth) * panel_words();
  }
};

/// By WeightFormat.
inline constexpr std::array<PackedFormat, 10> packed_formats{{
    {"q4_0", {4, 0}, 8, 32, PackedFormat::Scales::f16, false},
    {"q4_1", {4, 0}, 0, 32, PackedFormat::Scales::f16, true},
    {"q5_0", {4, 1}, 16, 32, PackedFormat::Scales::f16, false},
    {"q5_1", {4, 1}, 0, 32, PackedFormat::Scales::f16, true},
    {"q8_0", {8, 0}, 128, 32, PackedFormat::Scales::f16, false},
    {"q3_k", {2, 1}, 4, 16, PackedFormat::Scales::two_level, false},
    {"q4_k", {4, 0}, 0, 32, PackedFormat::Scales::two_level, true},
    {"q5_k", {4, 1}, 0, 32, PackedFormat::Scales::two_level, true},
    {"q6_k", {4, 2}, 32, 16, PackedFormat::Scales::two_level, false},
    {"int8", {8, 0}, 128, 32, PackedFormat::Scales::f32, false},
}};

constexpr const PackedFormat& packed_format(WeightFormat format) {
  return packed_formats[static_cast<std::size_t>(format)];
}

}  // namespace samebit
