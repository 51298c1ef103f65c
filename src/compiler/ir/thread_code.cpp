#include "compiler/ir/thread_code.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"

namespace samebit::ir {
namespace {

/// The verifier reads bounds from the form of an index, so an index stays whole.
bool has_indices(const Node& node) { return node.fn == Fn::load || node.fn == Fn::register_word; }

template <class Declaration>
int position_of(const std::vector<Declaration>& declarations, const std::string& name) {
  return static_cast<int>(std::ranges::find(declarations, name, &Declaration::name) - declarations.begin());
}

}  // namespace

Expr Words::element(DType dtype, const Expr& index) const {
  if (dtype == DType::f32) return type == Type::f32 ? (*this)[index] : as_real((*this)[index]);
  return widen(dtype, (*this)[index / 2] >> (index % 2 * 16));
}

Store store_values(Address to, DType dtype, const std::vector<Expr>& values) {
  Store store{std::move(to), {}, static_cast<int>(values.size()) * size_of(dtype)};
  for (std::size_t index = 0; index < values.size(); index += 4 / size_of(dtype)) {
    const Expr& value = values[index];
    if (size_of(dtype) == 4) {
      store.words.push_back(value->type == Type::f32 ? as_bits(value) : value);
    } else {
      store.words.push_back(pack(dtype, value, index + 1 < values.size() ? values[index + 1] : real(0)));
    }
  }
  return store;
}

Words ThreadCode::registers(const std::string& name, Type type, int words) {
  const std::vector<Fragment>& fragments = kernel_.kernel().fragments;
  if (position_of(fragments, name) == std::ssize(fragments)) {
    kernel_.fragment(name, type == Type::f32 ? DType::f32 : DType::i32, LayoutKind::own, {}, words);
  }
  return registers_of({name});
}

Words ThreadCode::registers_of(const FragmentTile& tile) const {
  const std::vector<Fragment>& fragments = kernel_.kernel().fragments;
  const int array = position_of(fragments, tile.fragment);
  return {array, fragments.at(array).dtype == DType::f32 ? Type::f32 : Type::i32};
}

GlobalRef ThreadCode::global(int tensor, std::vector<Expr> coordinates) const {
  return {tensor, std::move(coordinates), interface_.tensors.at(tensor).extents};
}

SharedRef ThreadCode::shared(const SharedTile& tile, const Expr& row, const Expr& col) {
  const std::vector<Region>& regions = kernel_.kernel().regions;
  const int id = position_of(regions, tile.region);
  const Position<Expr> place = tile.origin + Position<Expr>{row, col};
  const Expr offset =
      tile.transposed ? regions.at(id).offset_of(place.col, place.row) : regions.at(id).offset_of(place.row, place.col);
  if (tile.stage || regions[id].stages == 1) return {id, tile.stage.value_or(0), offset};
  auto held = std::ranges::find(written_.stages, tile.region, &PerThread::Stage::region);
  if (held == written_.stages.end()) held = written_.stages.insert(held, {tile.region, kernel_.new_variable("stage")});
  return {id, variable(held->variable), offset};
}

std::vector<Expr> ThreadCode::prepared(const std::vector<Expr>& expressions) {
  std::unordered_map<const Node*, int> uses;
  const std::function<void(const Expr&)> count = [&](const Expr& expr) {
    if (++uses[&*expr] > 1 || has_indices(*expr)) return;
    for (const Expr& arg : expr->args) count(arg);
    // A compiler would branch around arithmetic within a choice, once for each element.
    if (expr->fn != Fn::select || expr->type != Type::f32) return;
    for (const Expr& choice : {expr->args[1], expr->args[2]}) ++uses[&*choice];
  };
  std::unordered_map<const Node*, Expr> named;
  const std::function<Expr(const Expr&)> rebuild = [&](const Expr& expr) -> Expr {
    if (expr->args.empty() || expr->fn == Fn::register_word) return expr;
    if (const auto known = named.find(&*expr); known != named.end()) return known->second;
    std::vector<Expr> args;
    args.reserve(expr->args.size());
    for (const Expr& arg : expr->args) args.push_back(has_indices(*expr) ? arg : rebuild(arg));
    const int value = is_flushing_ && is_real_arithmetic(expr->fn) ? 1 : expr->value;
    Expr result(expr->fn, expr->type, value, std::move(args));
    if (uses[&*expr] == 1) return result;
    const int id = kernel_.new_variable("part");
    add(Let{id, result});
    return named[&*expr] = Expr(Fn::variable, expr->type, id);
  };
  std::ranges::for_each(expressions, count);
  std::vector<Expr> results;
  results.reserve(expressions.size());
  for (const Expr& expr : expressions) results.push_back(rebuild(expr));
  return results;
}

Expr ThreadCode::let(const std::string& name, const Expr& value) {
  if (value->args.empty()) return value;
  const Expr ready = prepared({value})[0];
  const int id = kernel_.new_variable(name);
  add(Let{id, ready});
  return {Fn::variable, value->type, id};
}

void ThreadCode::set(const RegisterRef& to, const Expr& value) {
  if (registers_of({kernel_.kernel().fragments.at(to.array).name}).type != value->type) {
    fail(ErrorKind::internal, "{} is set to a value of another type", kernel_.kernel().fragments[to.array].name);
  }
  add(SetRegister{to, prepared({value})[0]});
}

void ThreadCode::store(const Address& to, DType dtype, const std::vector<Expr>& values) {
  add(store_values(to, dtype, prepared(values)));
}

Block ThreadCode::collect(const Body& body) {
  Block outer = std::exchange(written_.body, {});
  body();
  return std::exchange(written_.body, std::move(outer));
}

void ThreadCode::repeat(const std::string& name, int count, const IndexedBody& body) {
  if (count == 1) return body(0);
  const int id = kernel_.new_variable(name);
  add(For{id, 0, count, 1, true, collect([&] { body(variable(id)); })});
}

void ThreadCode::loop(const std::string& name, const Expr& count, const IndexedBody& body) {
  bool has_scalar = false;
  for_each_node(count, [&](const Node& node) { has_scalar |= node.fn == Fn::scalar; });
  if (has_scalar) written_.counts.push_back(count);
  const int id = kernel_.new_variable(name);
  add(For{id, 0, count, 1, false, collect([&] { body(variable(id)); })});
}

void ThreadCode::when(const Expr& condition, const Body& body, const Body& otherwise) {
  if (const std::optional<int> known = condition.constant()) return *known != 0 ? body() : otherwise();
  const Expr ready = prepared({condition})[0];
  add(If{ready, collect(body), collect(otherwise)});
}

void ThreadCode::flushing(const Body& body) {
  const bool outer = std::exchange(is_flushing_, true);
  body();
  is_flushing_ = outer;
}

}  // namespace samebit::ir
