#include "compiler/ir/expr.hpp"

#include <bit>
#include <utility>

#include "base/error.hpp"
#include "base/math.hpp"

namespace samebit::ir {
namespace {

int fold(Fn fn, int a, int b) {
  return with_integer_function(fn, [&](auto function) { return static_cast<int>(function(a, b)); });
}

void expect(Type type, const std::vector<Expr>& args) {
  for (const Expr& arg : args) {
    if (arg->type != type) fail(ErrorKind::internal, "an expression mixes integers and reals");
  }
}

Expr real_function(Fn fn, std::vector<Expr> args, int value = 0, Type result = Type::f32) {
  expect(Type::f32, args);
  return {fn, result, value, std::move(args)};
}

std::optional<Expr> simplify_with_constant(Fn fn, const Expr& a, int b) {
  const bool zero_is_identity = fn == Fn::add || fn == Fn::subtract || fn == Fn::bit_or || fn == Fn::bit_xor ||
                                fn == Fn::shift_left || fn == Fn::shift_right;
  if ((b == 0 && zero_is_identity) || (b == 1 && fn == Fn::multiply)) return a;
  if (b == 0 && (fn == Fn::multiply || fn == Fn::bit_and)) return Expr(0);
  if (fn == Fn::divide && is_power_of_two(b)) return a >> std::countr_zero(static_cast<unsigned>(b));
  if (fn == Fn::remainder && is_power_of_two(b)) return a & (b - 1);
  return std::nullopt;
}

Expr integer_function(Fn fn, const Expr& a, const Expr& b) {
  std::vector<Expr> args{a, b};
  expect(Type::i32, args);
  const std::optional<int> left = a.constant();
  const std::optional<int> right = b.constant();
  if (left && right) return fold(fn, *left, *right);
  const bool commutes =
      fn == Fn::add || fn == Fn::multiply || fn == Fn::bit_and || fn == Fn::bit_or || fn == Fn::bit_xor;
  if (left && commutes) return integer_function(fn, b, a);
  // A tile's origin and a thread's offset come first and are added once. Grouped the other way, the device's compiler
  // keeps each unrolled offset in a register of its own.
  if (fn == Fn::add && b->fn == Fn::add) return integer_function(fn, integer_function(fn, a, b->args[0]), b->args[1]);
  if (right) {
    if (std::optional<Expr> simpler = simplify_with_constant(fn, a, *right)) return *simpler;
  }
  return {fn, Type::i32, 0, std::move(args)};
}

Expr either_function(Fn integer, Fn real, const Expr& a, const Expr& b) {
  return a->type == Type::f32 ? real_function(real, {a, b}) : integer_function(integer, a, b);
}

}  // namespace

Expr::Expr(int value) : Expr(Fn::constant, Type::i32, value) {}

Expr::Expr(Fn fn, Type type, std::int32_t value, std::vector<Expr> args)
    : node_(std::make_shared<const Node>(Node{fn, type, value, std::move(args)})) {}

std::optional<int> Expr::constant() const {
  return node_->fn == Fn::constant && node_->type == Type::i32 ? std::optional(node_->value) : std::nullopt;
}

Expr real(float value) { return {Fn::constant, Type::f32, std::bit_cast<std::int32_t>(value)}; }

Expr operator+(const Expr& a, const Expr& b) { return either_function(Fn::add, Fn::real_add, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return either_function(Fn::multiply, Fn::real_multiply, a, b); }
Expr max(const Expr& a, const Expr& b) { return either_function(Fn::maximum, Fn::real_maximum, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return integer_function(Fn::subtract, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return integer_function(Fn::divide, a, b); }
Expr operator%(const Expr& a, const Expr& b) { return integer_function(Fn::remainder, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return integer_function(Fn::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return integer_function(Fn::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return integer_function(Fn::bit_xor, a, b); }
Expr operator<<(const Expr& a, const Expr& b) { return integer_function(Fn::shift_left, a, b); }
Expr operator>>(const Expr& a, const Expr& b) { return integer_function(Fn::shift_right, a, b); }
Expr min(const Expr& a, const Expr& b) { return integer_function(Fn::minimum, a, b); }
Expr less(const Expr& a, const Expr& b) { return integer_function(Fn::less, a, b); }
Expr equal(const Expr& a, const Expr& b) { return integer_function(Fn::equal, a, b); }
Expr tiles_of(const Expr& extent, int tile) { return (extent + (tile - 1)) / tile; }

Expr select(const Expr& condition, const Expr& yes, const Expr& no) {
  expect(Type::i32, {condition});
  expect(yes->type, {no});
  return {Fn::select, yes->type, 0, {condition, yes, no}};
}

Expr fma(const Expr& a, const Expr& b, const Expr& c) { return real_function(Fn::real_fma, {a, b, c}); }
Expr max_or_nan(const Expr& a, const Expr& b) { return real_function(Fn::real_maximum, {a, b}, 1); }
Expr canonical(const Expr& value) { return real_function(Fn::canonical, {value}); }

Expr rounded(Format format, const Expr& value) {
  return format == Format::f32 ? value : real_function(Fn::round, {value}, static_cast<int>(format));
}

Expr widen(DType dtype, const Expr& word) { return {Fn::widen, Type::f32, static_cast<int>(dtype), {word}}; }

Expr pack(DType dtype, const Expr& low, const Expr& high) {
  return real_function(Fn::pack, {low, high}, static_cast<int>(dtype), Type::i32);
}

Expr dot_bytes(const Expr& unsigned_bytes, const Expr& signed_bytes, const Expr& sum) {
  expect(Type::i32, {unsigned_bytes, signed_bytes, sum});
  return {Fn::dot_bytes, Type::i32, 0, {unsigned_bytes, signed_bytes, sum}};
}

Expr shuffle_xor(const Expr& value, int lanes) { return {Fn::shuffle_xor, value->type, lanes, {value}}; }
Expr operand_at(const Expr& value, const Expr& k) { return {Fn::operand_at, Type::f32, 0, {value, k}}; }

Expr to_real(const Expr& integer) {
  expect(Type::i32, {integer});
  return {Fn::to_real, Type::f32, 0, {integer}};
}

Expr as_real(const Expr& word) { return {Fn::as_real, Type::f32, 0, {word}}; }
Expr as_bits(const Expr& value) { return real_function(Fn::as_bits, {value}, 0, Type::i32); }

bool same(const Expr& a, const Expr& b) {
  return a->fn == b->fn && a->type == b->type && a->value == b->value &&
         std::equal(a->args.begin(), a->args.end(), b->args.begin(), b->args.end(), same);
}

void for_each_node(const Expr& expr, const std::function<void(const Node&)>& visit) {
  visit(*expr);
  for (const Expr& arg : expr->args) for_each_node(arg, visit);
}

Expr substitute(const Expr& expr, const std::function<std::optional<Expr>(const Node&)>& replace) {
  if (std::optional<Expr> replacement = replace(*expr)) return *replacement;
  if (expr->args.empty()) return expr;
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(substitute(arg, replace));
  if (is_integer_function(expr->fn)) return integer_function(expr->fn, args[0], args[1]);
  return {expr->fn, expr->type, expr->value, std::move(args)};
}

std::int32_t evaluate(const Expr& expr, const std::int32_t* scalars) {
  const auto arg = [&](int index) { return evaluate(expr->args[index], scalars); };
  if (expr->fn == Fn::constant) return expr->value;
  if (expr->fn == Fn::scalar) return scalars[expr->value];
  if (expr->fn == Fn::select) return arg(0) != 0 ? arg(1) : arg(2);
  return is_integer_function(expr->fn) ? fold(expr->fn, arg(0), arg(1)) : 0;
}

}  // namespace samebit::ir
