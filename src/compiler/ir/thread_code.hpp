#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/builder.hpp"

namespace samebit::ir {

/// Words in each thread's registers. Index them only by constants and by the variables of `repeat`.
struct Words {
  int array = 0;
  Type type = Type::f32;

  Expr operator[](const Expr& index) const { return {Fn::register_word, type, array, {index}}; }
  [[nodiscard]] RegisterRef at(const Expr& index) const { return {array, index}; }
  /// Element `index` of words that hold values of a real type side by side, as f32.
  [[nodiscard]] Expr element(DType dtype, const Expr& index) const;
};

/// Rounds adjacent values to `dtype` and stores them in one access. Integers are stored as they are.
Store store_values(Address to, DType dtype, const std::vector<Expr>& values);

/// Writes what each thread does, in the ops of the lowered IR, for work that whole tiles do not describe. A part that
/// an expression uses twice is computed once. It checks nothing: that is the verifier's job.
class ThreadCode {
 public:
  using Body = std::function<void()>;
  using IndexedBody = std::function<void(const Expr&)>;

  ThreadCode(const Interface& interface, KernelBuilder& kernel) : interface_(interface), kernel_(kernel) {}

  [[nodiscard]] const Interface& interface() const { return interface_; }
  [[nodiscard]] KernelBuilder& kernel() const { return kernel_; }
  /// The thread's number in its role.
  static Expr thread() { return builtin(Fn::warp) * warp_size + builtin(Fn::lane); }

  /// The array of this name, declared if it is new. It keeps its words from one piece of thread code to the next.
  Words registers(const std::string& name, Type type, int words);
  [[nodiscard]] Words registers_of(const FragmentTile& tile) const;

  /// Outside the tensor, a load gives zeros and a store is dropped.
  [[nodiscard]] GlobalRef global(int tensor, std::vector<Expr> coordinates) const;
  SharedRef shared(const SharedTile& tile, const Expr& row, const Expr& col);

  /// Names a value until the end of the enclosing loop or branch.
  Expr let(const std::string& name, const Expr& value);
  void set(const RegisterRef& to, const Expr& value);
  void load(const RegisterRef& to, const Address& from, int bytes) { add(Load{to, from, bytes}); }
  void store(const Address& to, DType dtype, const std::vector<Expr>& values);
  void barrier(Scope scope = Scope::block) { add(Barrier{scope}); }

  /// An unrolled loop.
  void repeat(const std::string& name, int count, const IndexedBody& body);
  /// The count is the same for a warp's threads.
  void loop(const std::string& name, const Expr& count, const IndexedBody& body);
  void when(
      const Expr& condition, const Body& body, const Body& otherwise = [] {});
  /// The arithmetic that `body` writes flushes subnormals, whatever the rest of the kernel does.
  void flushing(const Body& body);

  template <class Kind>
  void add(Kind op) {
    written_.body.push_back({std::move(op)});
  }

  PerThread finish() { return std::move(written_); }

 private:
  Block collect(const Body& body);
  /// Names the parts that the expressions use more than once.
  std::vector<Expr> prepared(const std::vector<Expr>& expressions);

  const Interface& interface_;
  KernelBuilder& kernel_;
  PerThread written_;
  bool is_flushing_ = false;
};

}  // namespace samebit::ir
