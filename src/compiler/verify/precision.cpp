#include <map>
#include <set>
#include <tuple>

#include "compiler/verify/checks.hpp"

namespace samebit::ir {
namespace {

/// Whether rounding to `wide` changes no value of `narrow`.
bool fits(Format narrow, Format wide) {
  return narrow == wide || wide == Format::f32 || (wide == Format::tf32 && size_of(narrow) == 2);
}

/// An operand of the reduction or a sum of it, as it may stand in some place.
struct Value {
  bool is_sum = false;
  Format format = Format::f32;
  std::string origin;  ///< An operand's tensor, or the place that has rounded a sum.

  bool operator<(const Value& other) const {
    return std::tie(is_sum, format, origin) < std::tie(other.is_sum, other.format, other.origin);
  }
};

using Values = std::set<Value>;

/// Follows values from place to place until nothing new arrives anywhere. It ignores the order of statements, so one
/// place counts as holding all that it ever holds.
class PrecisionCheck {
 public:
  PrecisionCheck(const Interface& interface, const Arithmetic& claimed, Findings& findings)
      : interface_(interface), claimed_(claimed), findings_(findings) {
    for (const GlobalTensor& tensor : interface.tensors) {
      if (tensor.reduction_axis >= 0) tensors_[tensor.name] = {{false, format_of(tensor.dtype), tensor.name}};
    }
  }

  void check(const KernelSchedule& kernel) {
    kernel_ = &kernel;
    regions_.clear();
    fragments_.clear();
    do {
      has_grown_ = false;
      follow(kernel.body);
    } while (has_grown_);
  }

 private:
  /// An undeclared name is another check's finding.
  template <class Declaration>
  static Format format_in(const std::vector<Declaration>& declarations, const std::string& name) {
    for (const Declaration& declared : declarations) {
      if (declared.name == name) return format_of(declared.dtype);
    }
    return Format::f32;
  }

  Values& held_by(const Tile& tile) {
    return std::visit(Overloaded{[&](const GlobalTile& global) -> Values& { return tensors_[global.tensor]; },
                                 [&](const SharedTile& shared) -> Values& { return regions_[shared.region]; },
                                 [&](const FragmentTile& held) -> Values& { return fragments_[held.fragment]; }},
                      tile);
  }

  static const std::string& name_in(const Tile& tile) {
    if (const auto* global = std::get_if<GlobalTile>(&tile)) return global->tensor;
    const auto* shared = std::get_if<SharedTile>(&tile);
    return shared != nullptr ? shared->region : std::get<FragmentTile>(tile).fragment;
  }

  void put(const Tile& tile, const Values& values) {
    const std::string& name = name_in(tile);
    Format format = format_in(kernel_->fragments, name);
    if (std::holds_alternative<SharedTile>(tile)) format = format_in(kernel_->regions, name);
    if (std::holds_alternative<GlobalTile>(tile)) format = format_in(interface_.tensors, name);
    for (const Value& value : rounded_to(format, values, name)) {
      // The contract's one rounding is to the output's type, and may come early if only copies follow it.
      if (std::holds_alternative<GlobalTile>(tile) && value.format != format) require_unrounded(value);
      has_grown_ |= held_by(tile).insert(value).second;
    }
  }

  void require_unrounded(const Value& value) {
    if (!value.is_sum || value.format == Format::f32) return;
    findings_.add(Fault::precision, value.origin, "it rounds a sum to {} before the contract does; keep sums in f32",
                  name_of(value.format));
  }

  Values rounded_to(Format format, const Values& values, const std::string& place) {
    Values result;
    for (const Value& value : values) {
      if (fits(value.format, format)) {
        result.insert(value);
      } else if (value.is_sum) {
        require_unrounded(value);
        result.insert({true, format, place});
      } else {
        if (format != claimed_.operands) {
          findings_.add(Fault::precision, place, "it rounds {} to {}, and the contract multiplies {}", value.origin,
                        name_of(format),
                        claimed_.operands == Format::f32 ? "it as it is stored" : name_of(claimed_.operands));
        }
        result.insert({false, claimed_.operands, value.origin});
      }
    }
    return result;
  }

  Values values_of(const Expr& expr, const std::vector<Values>& operands, const std::string& place) {
    const auto id = static_cast<std::size_t>(expr->value);
    if (expr->fn == Fn::operand) return id < operands.size() ? operands[id] : Values{};
    if (expr->fn == Fn::load) return id < interface_.tensors.size() ? tensors_[interface_.tensors[id].name] : Values{};
    Values inputs;
    for (const Expr& arg : expr->args) inputs.merge(values_of(arg, operands, place));
    if (expr->fn == Fn::round || expr->fn == Fn::pack) return rounded_to(static_cast<Format>(id), inputs, place);
    return is_real_arithmetic(expr->fn) ? computed_from(inputs) : inputs;
  }

  Values computed_from(const Values& inputs) {
    Values result;
    for (const Value& value : inputs) {
      require_unrounded(value);
      result.insert({value.is_sum, Format::f32, value.is_sum ? "" : value.origin});
    }
    return result;
  }

  void follow(const Copy& copy) {
    const std::string& place = name_in(copy.to);
    Values values = rounded_to(copy.rounding, held_by(copy.from), place);
    if (!copy.staging.empty()) values = rounded_to(format_in(kernel_->regions, copy.staging), values, copy.staging);
    put(copy.to, copy.value ? values_of(*copy.value, {values}, place) : values);
  }

  void follow(const Mma& mma) {
    for (const Tile* operand : {&mma.a, &mma.b}) {
      for (const Value& value : held_by(*operand)) {
        if (value.is_sum || fits(value.format, claimed_.operands)) continue;
        findings_.add(Fault::precision, value.origin, "it is multiplied as {}, and the contract first rounds it to {}",
                      name_of(value.format), name_of(claimed_.operands));
      }
    }
    for (const Value& value : held_by(mma.sum)) require_unrounded(value);
    put(mma.sum, {{.is_sum = true}});
  }

  void follow(const Map& map) {
    std::vector<Values> operands;
    operands.reserve(map.operands.size());
    for (const FragmentTile& operand : map.operands) operands.push_back(held_by(operand));
    put(map.to, values_of(map.value, operands, map.to.fragment));
  }

  void follow(const Reduce& reduce) { put(reduce.to, computed_from(held_by(reduce.from))); }
  void follow(const Loop& loop) { follow(loop.body); }
  void follow(const AsRole& section) { follow(section.body); }
  void follow(const When& branch) {
    follow(branch.body);
    follow(branch.otherwise);
  }
  void follow(const Statements& statements) {
    for (const Statement& statement : statements) std::visit([&](const auto& kind) { follow(kind); }, statement.kind);
  }
  void follow(const auto& /*moves_no_value*/) {}

  const Interface& interface_;
  const Arithmetic& claimed_;
  Findings& findings_;
  const KernelSchedule* kernel_ = nullptr;
  std::map<std::string, Values> tensors_, regions_, fragments_;
  bool has_grown_ = false;
};

}  // namespace

void check_precision(const Schedule& schedule, Findings& findings) {
  if (!schedule.interface.reduction) return;
  PrecisionCheck check(schedule.interface, schedule.interface.reduction->arithmetic, findings);
  for (const KernelSchedule& kernel : schedule.kernels) check.check(kernel);
}

}  // namespace samebit::ir
