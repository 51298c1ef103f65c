#include "compiler/verify/checks.hpp"

namespace samebit::ir {
namespace {

class OpacityCheck {
 public:
  OpacityCheck(const Kernel& kernel, Findings& findings) : kernel_(kernel), findings_(findings) {}

  void check(const Block& block, const For* loop = nullptr) {
    for (const Op& op : block) {
      std::visit(
          Overloaded{[&](const For& inner) { check_plain(op), check(inner.body, &inner); },
                     [&](const If& branch) { check_plain(op), check(branch.body), check(branch.otherwise); },
                     [&](const MoveMatrix& move) { check_move(move); },
                     [&](const Multiply& multiply) { check_multiply(multiply); },
                     [&](const SetRegister& set) { is_opaque(set.to.array) ? check_set(set, loop) : check_plain(op); },
                     [&](const auto&) { check_plain(op); }},
          op.kind);
    }
  }

 private:
  [[nodiscard]] bool is_opaque(int array) const { return kernel_.registers[array].opaque.has_value(); }

  void report(int array, std::string_view what) {
    findings_.add(Fault::operand_mismatch, kernel_.registers[array].name, "{}", what);
  }

  void check_plain(const Op& op) {
    const auto require_plain = [&](int array) {
      if (is_opaque(array)) report(array, "it is opaque, and can be indexed only through shared memory");
    };
    const References references = references_of(op, kernel_);
    for (const auto& reference : references.registers) require_plain(reference.ref->array);
    for (const Expr& expr : references.expressions) {
      for_each_node(expr, [&](const Node& node) {
        if (node.fn == Fn::register_word) require_plain(node.value);
      });
    }
  }

  void check_move(const MoveMatrix& op) {
    const std::optional<OpaqueMatrix>& matrix = kernel_.registers[op.matrix.array].opaque;
    const Region& region = kernel_.regions[op.shared.region];
    if (!matrix || matrix->dtype() != region.dtype || region.swizzle_bytes != 0 || region.pitch() % 16 != 0) {
      report(op.matrix.array,
             "an opaque matrix moves to or from a region of its type, unswizzled, in rows of whole 16-byte vectors");
    } else if (op.stores && !matrix->is_sum()) {
      report(op.matrix.array, "of opaque matrices, only a sum can be stored");
    }
  }

  void check_multiply(const Multiply& op) {
    const auto expect = [&](const RegisterRef* ref, LayoutKind kind) {
      if (ref == nullptr) return;
      const std::optional<OpaqueMatrix>& held = kernel_.registers[ref->array].opaque;
      const bool fits = op.instruction->is_opaque() ? held == OpaqueMatrix{op.instruction, kind} : !held;
      if (!fits) report(ref->array, "it holds another instruction's matrices");
    };
    expect(&op.sum, LayoutKind::accumulator);
    expect(std::get_if<RegisterRef>(&op.a), LayoutKind::operand_a);
    expect(std::get_if<RegisterRef>(&op.b), LayoutKind::operand_b);
  }

  /// Matrices of one type share their layout, so a loop may do the same to every element.
  void check_set(const SetRegister& op, const For* loop) {
    const RegisterArray& array = kernel_.registers[op.to.array];
    const bool covers_all = loop != nullptr && same(op.to.word, variable(loop->variable)) &&
                            loop->begin.constant() == 0 && loop->end.constant() == array.words &&
                            loop->step.constant() == 1;
    if (!covers_all || !array.opaque || !array.opaque->is_sum() || !is_elementwise(op.value, op.to)) {
      report(op.to.array, "it is opaque, so all its elements must be set alike, from scalars and from sums like it");
    }
  }

  [[nodiscard]] bool is_elementwise(const Expr& value, const RegisterRef& to) const {
    if (value->fn == Fn::register_word) {
      return kernel_.registers[value->value].opaque == kernel_.registers[to.array].opaque &&
             same(value->args[0], to.word);
    }
    if (value->args.empty()) return value->fn == Fn::constant || value->fn == Fn::scalar;
    return value->fn != Fn::shuffle_xor &&
           std::ranges::all_of(value->args, [&](const Expr& arg) { return is_elementwise(arg, to); });
  }

  const Kernel& kernel_;
  Findings& findings_;
};

}  // namespace

void check_opacity(const Kernel& kernel, Findings& findings) {
  OpacityCheck check(kernel, findings);
  check.check(kernel.prologue);
  for (const Block& body : kernel.role_bodies) check.check(body);
  check.check(kernel.epilogue);
}

}  // namespace samebit::ir
