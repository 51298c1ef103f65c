#pragma once

#include <bit>
#include <cfenv>
#include <cstdint>
#include <string_view>

#include "samebit/tensor.hpp"

namespace samebit {

/// A set of values. Unlike a DType it includes tf32, which is stored as f32.
enum class Format : std::uint8_t { f32, f16, bf16, tf32, i32, i64, i8 };

constexpr bool is_real(DType dtype) { return dtype <= DType::bf16; }
constexpr Format format_of(DType dtype) {
  return static_cast<Format>(static_cast<int>(dtype) + (is_real(dtype) ? 0 : 1));
}
constexpr DType storage_of(Format format) {
  if (format == Format::tf32) return DType::f32;
  return static_cast<DType>(static_cast<int>(format) - (format < Format::tf32 ? 0 : 1));
}
constexpr int size_of(DType dtype) {
  if (is_real(dtype)) return dtype == DType::f32 ? 4 : 2;
  return dtype == DType::i32 ? 4 : (dtype == DType::i64 ? 8 : 1);
}
constexpr int size_of(Format format) { return size_of(storage_of(format)); }

std::string_view name_of(Format format);
inline std::string_view name_of(DType dtype) { return name_of(format_of(dtype)); }
/// A real type.
DType parse_dtype(std::string_view name);

inline std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
inline float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

/// Rounds to nearest even. Every NaN becomes the type's all-ones NaN with a clear sign bit.
std::uint32_t encode(DType dtype, float value);
float decode(DType dtype, std::uint32_t bits);
float round_to(Format format, float value);

float load_element(const void* data, DType dtype, std::int64_t index);
void store_element(void* data, DType dtype, std::int64_t index, float value);

/// Round to nearest with subnormals kept, for this thread and scope: a host program may have set anything else.
class IeeeEnvironment {
 public:
  IeeeEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeEnvironment() { std::fesetenv(&saved_); }
  IeeeEnvironment(const IeeeEnvironment&) = delete;
  IeeeEnvironment& operator=(const IeeeEnvironment&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace samebit
