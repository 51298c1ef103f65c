#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "compiler/ir/expr.hpp"

// The numbers of contract/elementary.hpp as expressions of the IR, and the contracts' formulas over them. Their
// arithmetic flushes in any kernel. A formula uses its parts many times, so hand its result to a ThreadCode, which
// names them, before anything else walks it.
namespace samebit::symbolic {

struct Real {
  ir::Expr expr;
  Real(float value = 0) : expr(ir::real(value)) {}  // NOLINT(google-explicit-constructor)
  explicit Real(ir::Expr value) : expr(std::move(value)) {}
};

struct Word {
  ir::Expr expr;
  Word(std::int32_t value = 0) : expr(value) {}  // NOLINT(google-explicit-constructor)
  explicit Word(ir::Expr value) : expr(std::move(value)) {}
};

struct Truth {
  ir::Expr expr;
};

Real operator+(const Real& a, const Real& b);
Real operator*(const Real& a, const Real& b);
Real fma(const Real& a, const Real& b, const Real& c);
Real rounded(DType dtype, const Real& x);

Word operator+(const Word& a, const Word& b);
Word operator-(const Word& a, const Word& b);
Word operator&(const Word& a, const Word& b);
Word operator|(const Word& a, const Word& b);
Word operator^(const Word& a, const Word& b);
Word operator<<(const Word& a, int bits);
Word operator>>(const Word& a, int bits);

Truth less(const Word& a, const Word& b);
Truth both(const Truth& a, const Truth& b);
Real select(const Truth& condition, const Real& yes, const Real& no);
Word select(const Truth& condition, const Word& yes, const Word& no);

Word as_bits(const Real& x);
Real as_real(const Word& bits);
Real to_real(const Word& integer);

// Each part uses those before it.
// clang-format off
#include "contract/elementary.inc"
#include "contract/int_dot.inc"
#include "contract/row_formulas.inc"
#include "contract/sample_formulas.inc"
// clang-format on

}  // namespace samebit::symbolic
