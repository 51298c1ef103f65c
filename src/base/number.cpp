#include "base/number.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"

namespace samebit {
namespace {

constexpr std::uint32_t sign_bit = 0x80000000U;
constexpr std::uint32_t infinity_bits = 0x7F800000U;
constexpr std::uint32_t nan_bits = 0x7FFFFFFFU;

bool is_nan(std::uint32_t bits) { return (bits & ~sign_bit) > infinity_bits; }

std::uint32_t shift_to_nearest_even(std::uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

std::uint32_t encode_f16(std::uint32_t bits) {
  const std::uint32_t sign = (bits & sign_bit) >> 16;
  const std::uint32_t magnitude = bits & ~sign_bit;
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  if (exponent < -25) return sign;
  if (exponent < -14) return sign | shift_to_nearest_even((magnitude & 0x7FFFFFU) | 0x800000U, -1 - exponent);
  return sign | std::min(shift_to_nearest_even(magnitude - (112U << 23), 13), 0x7C00U);
}

float decode_f16(std::uint32_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude < 0x400U) return float_of(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
  return float_of(sign | ((magnitude << 13) + ((magnitude >= 0x7C00U ? 224U : 112U) << 23)));
}

}  // namespace

std::string_view name_of(Format format) {
  static constexpr std::array<std::string_view, 7> names{"f32", "f16", "bf16", "tf32", "i32", "i64", "i8"};
  return names.at(static_cast<std::size_t>(format));
}

DType parse_dtype(std::string_view name) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(dtype)) return dtype;
  }
  fail(ErrorKind::bad_input, "unknown type '{}'; use f32, f16 or bf16", name);
}

std::uint32_t encode(DType dtype, float value) {
  const std::uint32_t bits = bits_of(value);
  if (is_nan(bits)) return dtype == DType::f32 ? nan_bits : nan_bits >> 16;
  if (dtype == DType::f32) return bits;
  return dtype == DType::bf16 ? shift_to_nearest_even(bits, 16) : encode_f16(bits);
}

float decode(DType dtype, std::uint32_t bits) {
  if (dtype == DType::f16) return decode_f16(bits);
  return float_of(dtype == DType::bf16 ? bits << 16 : bits);
}

float round_to(Format format, float value) {
  if (format != Format::tf32) return decode(storage_of(format), encode(storage_of(format), value));
  const std::uint32_t bits = bits_of(value);
  return float_of((is_nan(bits) ? nan_bits >> 13 : shift_to_nearest_even(bits, 13)) << 13);
}

static_assert(std::endian::native == std::endian::little, "elements are copied as the low bytes of a word");

float load_element(const void* data, DType dtype, std::int64_t index) {
  std::uint32_t bits = 0;
  const auto* bytes = static_cast<const std::byte*>(data);
  if (dtype == DType::f32) {
    std::memcpy(&bits, bytes + index * 4, 4);
  } else {
    std::memcpy(&bits, bytes + index * 2, 2);
  }
  return decode(dtype, bits);
}

void store_element(void* data, DType dtype, std::int64_t index, float value) {
  const std::uint32_t bits = encode(dtype, value);
  std::memcpy(static_cast<std::byte*>(data) + index * size_of(dtype), &bits, size_of(dtype));
}

}  // namespace samebit
