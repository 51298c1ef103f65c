#pragma once

#include <fmt/core.h>

#include <set>
#include <string>
#include <utility>

#include "compiler/ir/program.hpp"

namespace samebit::ir {

/// What is not spelled alike in all dialects. The defaults are those of C++.
struct Spellings {
  std::string_view less = "({0} < {1})", equal = "({0} == {1})";
  std::string_view select = "({0} ? {1} : {2})";
  std::string_view branch = "if ({}) {{";
  std::string_view unrolled = "#pragma unroll", rolled = "#pragma unroll 1";
  bool settles = false;  ///< It has the leaf `settled`, for Fn::base.
};

/// Prints a kernel's control flow and expressions, and each instruction as a call to a leaf. A dialect supplies the
/// spelling of addresses, and the text around the body.
class Printer {
 public:
  Printer(const Interface& interface, const Kernel& kernel, const Spellings& spellings = {})
      : interface_(interface), kernel_(kernel), spellings_(spellings) {}
  virtual ~Printer() = default;

 protected:
  [[nodiscard]] virtual std::string element(int tensor, const std::vector<Expr>& coordinates) const = 0;
  /// The start of a stage.
  [[nodiscard]] virtual std::string stage_of(const SharedRef& ref) const = 0;
  /// Only a dialect with mbarriers needs its own.
  [[nodiscard]] virtual std::string barrier(const MbarrierRef& ref) const;

  // A dialect without templates and pointers to registers has its own of these.
  [[nodiscard]] virtual std::string word(int array, const Expr& index) const;
  virtual void declare(int array);
  virtual void print(const Load& op);
  virtual void print(const Store& op);
  virtual void print(const MoveMatrix& op);
  virtual void print(const Multiply& op);
  /// Comes before a loop that stays one.
  virtual void hoist_from(const For& /*loop*/) {}
  [[nodiscard]] virtual bool unrolls(const For& loop) const { return loop.unrolled; }

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }
  /// Indents after an opening brace, and outdents before a closing one.
  void append(const std::string& text);

  /// The prologue, one branch for each role, and the epilogue.
  void print_body();

  [[nodiscard]] std::string text(const Expr& expr) const;
  /// Without outer brackets.
  [[nodiscard]] std::string bare(const Expr& expr) const;
  /// The condition under which a global access takes place.
  [[nodiscard]] std::string inside(const GlobalRef& ref) const;
  [[nodiscard]] std::string list(const std::vector<Expr>& expressions) const;
  // A letter and an id after each name keep it apart from keywords, leaves and its namesakes.
  [[nodiscard]] std::string scalar_name(std::size_t id) const { return named(interface_.scalars, 's', id); }
  [[nodiscard]] std::string tensor_name(std::size_t id) const { return named(interface_.tensors, 't', id); }
  [[nodiscard]] std::string region_name(std::size_t id) const { return named(kernel_.regions, 'm', id); }
  [[nodiscard]] std::string barrier_name(std::size_t id) const { return named(kernel_.barriers, 'b', id); }
  [[nodiscard]] std::string array_name(std::size_t id) const { return named(kernel_.registers, 'r', id); }
  [[nodiscard]] std::string variable_name(std::size_t id) const {
    return fmt::format("{}_{}", identifier(kernel_.variables[id]), id);
  }

  const Interface& interface_;
  const Kernel& kernel_;
  const Spellings spellings_;
  std::string output_;

 private:
  template <class Declaration>
  static std::string named(const std::vector<Declaration>& declarations, char letter, std::size_t id) {
    return fmt::format("{}_{}{}", identifier(declarations[id].name), letter, id);
  }

  [[nodiscard]] std::string words(const RegisterRef& ref) const;
  [[nodiscard]] std::string address(const SharedRef& ref) const;
  [[nodiscard]] std::string address(const GlobalRef& ref) const;
  [[nodiscard]] std::string operand(const MmaOperand& operand) const;
  void print_section(const Block& block);
  void print(const Block& block);
  [[nodiscard]] std::set<int> wgmma_arrays() const;
  void pin_wgmma_registers();
  void print(const Let& op);
  void print(const Advance& op);
  void print(const For& op);
  void print(const If& op);
  void print(const SetRegister& op);
  void print(const LoadMatrices& op);
  void print(const AsyncCopy& op);
  [[nodiscard]] std::vector<Expr> in_map_order(int map, const std::vector<Expr>& coordinates) const;
  void print(const TensorCopy& op);
  void print(const TensorPrefetch& op);
  void print(const AwaitEarlierLaunches& /*op*/) { line("await_earlier_launches();"); }
  void print(const AdmitNextLaunch& /*op*/) { line("admit_next_launch();"); }
  void print(const Commit& op);
  void print(const Wait& op);
  void print(const Fence& op);
  void print(const Barrier& op);
  void print(const MbarrierInit& op);
  void print(const MbarrierArrive& op);
  void print(const MbarrierWait& op);

  int depth_ = 0;
  const Block* section_ = nullptr;
};

/// The Fn::base that a sum starts with, if any, and its other terms.
std::pair<std::optional<Expr>, Expr> split_at_base(const Expr& sum);

/// The leaf that runs a Multiply: one for each instruction, width and kind of operands.
std::string leaf_name(const Multiply& op);

}  // namespace samebit::ir
