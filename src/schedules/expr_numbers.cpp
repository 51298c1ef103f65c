#include "schedules/expr_numbers.hpp"

namespace samebit::symbolic {
namespace {

Real flushing(ir::Fn fn, std::vector<ir::Expr> args) { return Real(ir::Expr(fn, ir::Type::f32, 1, std::move(args))); }

}  // namespace

Real operator+(const Real& a, const Real& b) { return flushing(ir::Fn::real_add, {a.expr, b.expr}); }
Real operator*(const Real& a, const Real& b) { return flushing(ir::Fn::real_multiply, {a.expr, b.expr}); }
Real fma(const Real& a, const Real& b, const Real& c) { return flushing(ir::Fn::real_fma, {a.expr, b.expr, c.expr}); }
Real rounded(DType dtype, const Real& x) { return Real(ir::rounded(format_of(dtype), x.expr)); }

Word operator+(const Word& a, const Word& b) { return Word(a.expr + b.expr); }
Word operator-(const Word& a, const Word& b) { return Word(a.expr - b.expr); }
Word operator&(const Word& a, const Word& b) { return Word(a.expr & b.expr); }
Word operator|(const Word& a, const Word& b) { return Word(a.expr | b.expr); }
Word operator^(const Word& a, const Word& b) { return Word(a.expr ^ b.expr); }
Word operator<<(const Word& a, int bits) { return Word(a.expr << bits); }
Word operator>>(const Word& a, int bits) { return Word(a.expr >> bits); }

Truth less(const Word& a, const Word& b) { return {ir::less(a.expr, b.expr)}; }
Truth both(const Truth& a, const Truth& b) { return {a.expr & b.expr}; }

Real select(const Truth& condition, const Real& yes, const Real& no) {
  return Real(ir::select(condition.expr, yes.expr, no.expr));
}
Word select(const Truth& condition, const Word& yes, const Word& no) {
  return Word(ir::select(condition.expr, yes.expr, no.expr));
}

Word as_bits(const Real& x) { return Word(ir::as_bits(x.expr)); }

Real as_real(const Word& bits) {
  const std::optional<int> known = bits.expr.constant();
  return known ? Real(std::bit_cast<float>(*known)) : Real(ir::as_real(bits.expr));
}

Real to_real(const Word& integer) { return Real(ir::to_real(integer.expr)); }

}  // namespace samebit::symbolic
