#include <algorithm>

#include "compiler/ir/parameters.hpp"
#include "compiler/verify/checks.hpp"

namespace samebit::ir {
namespace {

class NameCheck {
 public:
  NameCheck(const Interface& interface, const Kernel& kernel, Findings& findings)
      : interface_(interface), kernel_(kernel), findings_(findings) {}

  void run() {
    check_interface();
    for (const WorkAxis& axis : kernel_.work.axes) check(axis.extent);
    for (const TensorMap& map : kernel_.tensor_maps) is_declared(map.tensor, interface_.tensors, "tensor");
    if (kernel_.role_bodies.size() != kernel_.roles.size())
      findings_.add(Fault::malformed, kernel_.name, "each role needs one body");
    check(kernel_.prologue);
    for (const Block& body : kernel_.role_bodies) check(body);
    check(kernel_.epilogue);
  }

 private:
  struct Binding {
    int variable, modulus;
  };

  template <class Declaration>
  bool is_declared(int id, const std::vector<Declaration>& declarations, std::string_view what) {
    if (static_cast<std::size_t>(id) < declarations.size()) return true;
    findings_.add(Fault::undeclared_name, fmt::format("{} {}", what, id), "kernel {} uses it", kernel_.name);
    return false;
  }

  void check_interface() {
    const Arguments limits;
    if (interface_.scalars.size() > limits.scalars.size() || interface_.tensors.size() > limits.tensors.size() ||
        kernel_.tensor_maps.size() > max_tensor_maps) {
      findings_.add(Fault::malformed, kernel_.name, "the limits are {} scalars, {} tensors and {} tensor maps",
                    limits.scalars.size(), limits.tensors.size(), max_tensor_maps);
    }
    for (const GlobalTensor& tensor : interface_.tensors) {
      const int rank = static_cast<int>(tensor.extents.size());
      if (rank > max_tensor_rank || tensor.contiguous_axis >= rank || tensor.reduction_axis >= rank) {
        findings_.add(Fault::malformed, tensor.name, "it has more than {} axes, or names one that it lacks",
                      max_tensor_rank);
      }
      for (const Expr& extent : tensor.extents) check(extent);
    }
    for (const Requirement& requirement : interface_.requirements) check(requirement.holds);
    if (!interface_.reduction) return;
    check(interface_.reduction->extent);
    check(interface_.reduction->pieces);
  }

  void check_tensor(int id, std::size_t coordinates) {
    if (is_declared(id, interface_.tensors, "tensor") && interface_.tensors[id].extents.size() != coordinates) {
      findings_.add(Fault::malformed, interface_.tensors[id].name, "an access has {} coordinates", coordinates);
    }
  }

  [[nodiscard]] const Binding* binding_of(int variable) const {
    const auto found =
        std::find_if(scope_.begin(), scope_.end(), [&](const Binding& bound) { return bound.variable == variable; });
    return found == scope_.end() ? nullptr : &*found;
  }

  void check(const Expr& expr) {
    const Node& node = *expr;
    if (node.fn == Fn::scalar) is_declared(node.value, interface_.scalars, "scalar");
    if (node.fn == Fn::register_word) is_declared(node.value, kernel_.registers, "register array");
    if (node.fn == Fn::load) check_tensor(node.value, node.args.size());
    if (node.fn == Fn::variable && is_declared(node.value, kernel_.variables, "variable") &&
        binding_of(node.value) == nullptr) {
      findings_.add(Fault::undeclared_name, kernel_.variables[node.value], "it is used outside its scope");
    }
    if (node.fn == Fn::operand || node.fn == Fn::row || node.fn == Fn::col) {
      findings_.add(Fault::undeclared_name, kernel_.name, "an element of a map is used outside one");
    }
    for (const Expr& arg : node.args) check(arg);
  }

  void bind(int variable, int modulus) {
    if (!is_declared(variable, kernel_.variables, "variable")) return;
    if (binding_of(variable) != nullptr)
      findings_.add(Fault::malformed, kernel_.variables[variable], "it is bound twice");
    scope_.push_back({variable, modulus});
  }

  void check(const Op& op) {
    const References references = references_of(op, kernel_);
    for (const Expr& expr : references.expressions) check(expr);
    for (const auto& [ref, words] : references.registers) is_declared(ref->array, kernel_.registers, "register array");
    for (const auto& [ref, bytes] : references.shared) is_declared(ref->region, kernel_.regions, "region");
    for (const MbarrierRef* ref : references.barriers) is_declared(ref->barrier, kernel_.barriers, "barrier");
    for (const auto& [ref, bytes] : references.global) {
      check_tensor(ref->tensor, ref->coordinates.size());
      check_tensor(ref->tensor, ref->ends.size());
    }
    std::visit(
        Overloaded{[&](const Let& let) { bind(let.variable, let.modulus); },
                   [&](const Advance& advance) {
                     const Binding* counter = binding_of(advance.variable);
                     if (counter != nullptr && (counter->modulus != advance.modulus || advance.modulus < 1)) {
                       findings_.add(Fault::stage_out_of_range, kernel_.variables[advance.variable],
                                     "it wraps at {}, and was declared to at {}", advance.modulus, counter->modulus);
                     }
                   },
                   [&](const For& loop) {
                     const std::size_t outer = scope_.size();
                     bind(loop.variable, 0);
                     check(loop.body);
                     scope_.resize(outer);
                   },
                   [&](const If& branch) {
                     check(branch.body);
                     check(branch.otherwise);
                   },
                   [&](const TensorCopy& copy) {
                     if (!is_declared(copy.map, kernel_.tensor_maps, "tensor map")) return;
                     check_tensor(kernel_.tensor_maps[copy.map].tensor, copy.coordinates.size());
                   },
                   [&](const TensorPrefetch& prefetch) {
                     if (!is_declared(prefetch.map, kernel_.tensor_maps, "tensor map") || prefetch.coordinates.empty())
                       return;
                     check_tensor(kernel_.tensor_maps[prefetch.map].tensor, prefetch.coordinates.size());
                   },
                   [](const auto&) {}},
        op.kind);
  }

  void check(const Block& block) {
    const std::size_t outer = scope_.size();
    for (const Op& op : block) check(op);
    scope_.resize(outer);
  }

  const Interface& interface_;
  const Kernel& kernel_;
  Findings& findings_;
  std::vector<Binding> scope_;
};

}  // namespace

void check_names(const Interface& interface, const Kernel& kernel, Findings& findings) {
  NameCheck(interface, kernel, findings).run();
}

}  // namespace samebit::ir
