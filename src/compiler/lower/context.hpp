#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "compiler/ir/finding.hpp"
#include "compiler/ir/program.hpp"
#include "compiler/ir/schedule.hpp"

namespace samebit::ir {

/// Abandons the statement being lowered.
struct Refusal {
  Finding finding;
};

template <class... Args>
[[noreturn]] void refuse(Fault fault, std::string_view subject, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal{{fault, std::string(subject), fmt::format(format, std::forward<Args>(args)...)}};
}

template <class Declaration>
int index_of(const std::vector<Declaration>& declarations, const std::string& name, std::string_view what) {
  for (std::size_t index = 0; index < declarations.size(); ++index) {
    if (declarations[index].name == name) return static_cast<int>(index);
  }
  refuse(Fault::undeclared_name, name, "no {} has this name", what);
}

/// A fragment, with its registers.
struct Registers {
  const Fragment& fragment;
  Layout layout;
  int array;

  [[nodiscard]] int per_word() const { return 4 / size_of(fragment.dtype); }
  [[nodiscard]] Expr element(const Expr& index) const;
};

/// Element `index` of a register array that holds `per_word` values of `dtype` in each word, as f32.
Expr read_element(int array, DType dtype, int per_word, const Expr& index);

/// What the role being lowered knows about a region.
struct RegionState {
  std::optional<Expr> stage;           ///< The one that it acquired last.
  std::optional<MbarrierRef> filled;   ///< Where TMA counts the bytes that it writes.
  std::optional<int> staging_counter;  ///< The variable that rotates the stages of a staged store.
  bool read_by_threads = false;
  bool read_by_wgmma = false;
  bool written_by_async_copy = false;
};

/// Lets a copy through registers keep its loads in flight while other work goes on.
struct Transit {
  Block stores;  ///< The copy leaves them here.
  int sets = 1;  ///< Of registers.
  Expr set;
};

/// The state of one kernel's lowering, and the means to append ops.
class LoweringContext {
 public:
  using Body = std::function<void()>;

  LoweringContext(const Interface& interface, const KernelSchedule& source, const Target& target, Findings& findings);

  const Interface& interface;
  const KernelSchedule& source;
  const Target& target;
  Kernel kernel;

  const Placement* placement = nullptr;  ///< With it, `interface` has the views, and ops refer to what they show.
  const Role* role = nullptr;
  std::vector<RegionState> regions;
  Block role_setup, role_teardown;
  Transit* transit = nullptr;

  /// Runs `body`, and turns its refusal into a finding.
  void attempt(const Body& body);

  [[nodiscard]] int tensor_id(const std::string& name) const { return index_of(interface.tensors, name, "tensor"); }
  [[nodiscard]] int region_id(const std::string& name) const { return index_of(source.regions, name, "region"); }
  [[nodiscard]] int role_id(const std::string& name) const { return index_of(source.roles, name, "role"); }
  [[nodiscard]] int ring_id(const std::string& name) const { return index_of(source.rings, name, "ring"); }
  [[nodiscard]] int stages_of(const Ring& ring) const;
  [[nodiscard]] Registers registers_of(const FragmentTile& tile) const;

  template <class Kind>
  void emit(Kind op) {
    current_.push_back({std::move(op)});
  }
  void emit_all(Block block);
  Block collect(const Body& body);

  int new_variable(const std::string& name);
  int new_registers(const std::string& name, DType dtype, int words);
  /// Names a value, unless it is trivial already.
  Expr let(const std::string& name, const Expr& value);
  Position<Expr> let(const std::string& name, const Position<Expr>& value);
  /// An unrolled loop.
  void repeat(const std::string& name, int count, const std::function<void(const Expr&)>& body);
  void when(const Expr& condition, const Body& body);
  void in_one_lane(const Body& body) { when(builtin(Fn::elected), body); }

 private:
  Findings& findings_;
  Block current_;
};

}  // namespace samebit::ir
