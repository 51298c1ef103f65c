#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "contract/contract.hpp"

// The numbers that elementary.inc and the other formulas are written over, for one value at a time. SIMD vectors and
// the IR's expressions define the same names in their own namespaces, and include the same files.
namespace samebit::scalar {

/// An f32 whose arithmetic flushes subnormals. It needs an IeeeEnvironment.
struct Real {
  float value;
  Real(float number = 0) : value(number) {}  // NOLINT(google-explicit-constructor)
};

/// 32 bits, compared as a signed integer. No formula lets a sum overflow.
struct Word {
  std::int32_t value;
  Word(std::int32_t number = 0) : value(number) {}  // NOLINT(google-explicit-constructor)
};

using Truth = bool;

inline Real operator+(Real a, Real b) { return Reals{true}.add(a.value, b.value); }
inline Real operator*(Real a, Real b) { return Reals{true}.multiply(a.value, b.value); }
inline Real fma(Real a, Real b, Real c) { return Reals{true}.fma(a.value, b.value, c.value); }
inline Real rounded(DType dtype, Real x) { return round_to(format_of(dtype), x.value); }

inline Word operator+(Word a, Word b) { return a.value + b.value; }
inline Word operator-(Word a, Word b) { return a.value - b.value; }
inline Word operator&(Word a, Word b) { return a.value & b.value; }
inline Word operator|(Word a, Word b) { return a.value | b.value; }
inline Word operator^(Word a, Word b) { return a.value ^ b.value; }
inline Word operator<<(Word a, int bits) { return static_cast<std::int32_t>(a.value * (1U << bits)); }
/// Shifts zeros in.
inline Word operator>>(Word a, int bits) { return static_cast<std::int32_t>(a.value / (1U << bits)); }

inline Truth less(Word a, Word b) { return a.value < b.value; }
inline Truth both(Truth a, Truth b) { return a && b; }
inline Real select(Truth condition, Real yes, Real no) { return condition ? yes : no; }
inline Word select(Truth condition, Word yes, Word no) { return condition ? yes : no; }

inline Word as_bits(Real x) { return std::bit_cast<std::int32_t>(x.value); }
inline Real as_real(Word bits) { return std::bit_cast<float>(bits.value); }
/// Of at most 2^24 in magnitude.
inline Real to_real(Word integer) { return static_cast<float>(integer.value); }

#include "contract/elementary.inc"

}  // namespace samebit::scalar
