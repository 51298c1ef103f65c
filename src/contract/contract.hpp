#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/math.hpp"
#include "base/number.hpp"

namespace samebit {

/// A `_ftz` contract is its namesake, with every f32 add, multiply and fma flushing subnormals. A matrix unit never
/// does.
enum class Contract : std::uint8_t { fma, mma_hopper, mma_ampere, fma_ftz, mma_hopper_ftz, mma_ampere_ftz };
inline constexpr std::array all_contracts{Contract::fma,     Contract::mma_hopper,     Contract::mma_ampere,
                                          Contract::fma_ftz, Contract::mma_hopper_ftz, Contract::mma_ampere_ftz};

constexpr bool flushes(Contract contract) { return contract >= Contract::fma_ftz; }
constexpr Contract with_flushing(Contract contract, bool flushing) {
  constexpr int kinds = all_contracts.size() / 2;
  return static_cast<Contract>(static_cast<int>(contract) % kinds + (flushing ? kinds : 0));
}
constexpr bool uses_matrix_unit(Contract contract) { return with_flushing(contract, false) != Contract::fma; }

std::string_view name_of(Contract contract);
Contract parse_contract(std::string_view name);

inline constexpr int max_k_pieces = 64;

/// All that decides the bits of a sum of products.
struct Arithmetic {
  Contract contract = Contract::fma;
  Format operands = Format::f32;  ///< What operands are rounded to first. Never f32 for an `mma-*` contract.
  int k_pieces = 1;
  bool int_dot = false;  ///< The integer-dot contract of packed weights. The rest is then `fma+ftz`, f32 and 1.

  bool operator==(const Arithmetic&) const = default;
};

constexpr std::int64_t piece_length(std::int64_t k, int k_pieces) {
  return 32 * ceil_div<std::int64_t>(k, std::int64_t{32} * k_pieces);
}

/// The f32 operations of a contract, rounded to nearest even. Flushing, they take a subnormal input as a zero of its
/// sign, and give such a zero if the result, rounded to 24 bits as if exponents had no floor, is below 2^-126.
struct Reals {
  bool flushing = false;

  [[nodiscard]] float fma(float a, float b, float c) const;
  [[nodiscard]] float add(float a, float b) const { return flushing ? fma(a, 1, b) : a + b; }
  [[nodiscard]] float multiply(float a, float b) const { return flushing ? fma(a, b, -0.0F) : a * b; }
};

/// How a matrix unit adds one block of products to its accumulator.
struct MatrixUnit {
  int block;                   ///< Products in a block.
  int fraction_bits;           ///< Bits that a term keeps below the block's largest exponent.
  int least_exponent;          ///< The floor of that largest exponent.
  int least_operand_exponent;  ///< The exponent that a subnormal operand counts as having.
};

MatrixUnit matrix_unit(Contract contract, Format operands);

/// Continues a chain with `count` products of operands that are already rounded. This is the contract's definition.
float accumulate(Contract contract, Format operands, float sum, const float* a, const float* b, std::int64_t count);

/// The whole sum over K: a chain for each piece, then a balanced tree of f32 additions.
float dot(const Arithmetic& arithmetic, const float* a, const float* b, std::int64_t k);

}  // namespace samebit
