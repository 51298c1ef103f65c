#include <algorithm>
#include <bit>
#include <limits>

#include "compiler/verify/checks.hpp"

namespace samebit::ir {
namespace {

constexpr std::int64_t largest = std::numeric_limits<std::int32_t>::max();

/// Both ends are included. By default it is any word.
struct Interval {
  std::int64_t low = -largest - 1, high = largest;
  int zeros = 0;  ///< Low bits known to be clear. They keep a swizzled vector's last byte within its row.

  [[nodiscard]] bool is_natural() const { return low >= 0; }
  [[nodiscard]] bool fits(std::int64_t size, std::int64_t capacity) const {
    return low >= 0 && high + size <= capacity;
  }
};

std::int64_t all_bits_of(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(value + 1)) - 1;
}

Interval of_unsigned_function(Fn fn, const Interval& a, const Interval& b) {
  if (fn == Fn::bit_and && b.is_natural()) return {0, a.is_natural() ? std::min(a.high, b.high) : b.high};
  if (fn == Fn::remainder && b.low > 0) return {0, a.is_natural() ? std::min(a.high, b.high - 1) : b.high - 1};
  if (!a.is_natural()) return {};
  if (fn == Fn::divide && b.low > 0) return {a.low / b.high, a.high / b.low};
  if (fn == Fn::divide || fn == Fn::remainder || fn == Fn::bit_and) return {0, a.high};
  if (!b.is_natural()) return {};
  if (fn == Fn::bit_xor || fn == Fn::bit_or) return {0, a.high | all_bits_of(b.high)};
  if (b.high > 31) return {};
  if (fn == Fn::shift_right) return {a.low >> b.high, a.high >> b.low};
  return {a.low << b.low, a.high << b.high};
}

Interval of_function(Fn fn, const Interval& a, const Interval& b) {
  switch (fn) {
    case Fn::add:
      return {a.low + b.low, a.high + b.high};
    case Fn::subtract:
      return {a.low - b.high, a.high - b.low};
    case Fn::multiply: {
      const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
      return {low, high};
    }
    case Fn::minimum:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Fn::maximum:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Fn::less:
    case Fn::equal:
      return {0, 1};
    default:
      return of_unsigned_function(fn, a, b);
  }
}

int zeros_of_function(Fn fn, const Interval& a, const Interval& b) {
  switch (fn) {
    case Fn::multiply:
      return std::min(a.zeros + b.zeros, 31);
    case Fn::bit_and:
      return std::max(a.zeros, b.zeros);
    case Fn::shift_left:
      return a.zeros;
    case Fn::shift_right:
      return b.fits(1, a.zeros + 1) ? a.zeros - static_cast<int>(b.high) : 0;
    case Fn::divide:
    case Fn::less:
    case Fn::equal:
      return 0;
    default:
      return std::min(a.zeros, b.zeros);
  }
}

/// Whether `value` <= `bound` follows from its form.
bool is_at_most(const Expr& value, const Expr& bound) {
  if (value.constant() && bound.constant()) return *value.constant() <= *bound.constant();
  return same(value, bound) ||
         (value->fn == Fn::minimum && (is_at_most(value->args[0], bound) || is_at_most(value->args[1], bound)));
}

class BoundsCheck {
 public:
  BoundsCheck(const Interface& interface, const Kernel& kernel, Findings& findings)
      : interface_(interface), kernel_(kernel), findings_(findings), variables_(kernel.variables.size()) {}

  void check(const Block& block, int warps) {
    warps_ = warps;
    for (const Op& op : block) check(op);
  }

 private:
  [[nodiscard]] Interval range(const Expr& expr) const {
    const Node& node = *expr;
    if (is_integer_function(node.fn)) {
      const Interval a = range(node.args[0]);
      const Interval b = range(node.args[1]);
      const Interval result = of_function(node.fn, a, b);
      if (result.low < -largest - 1 || result.high > largest) return {};
      const int zeros = zeros_of_function(node.fn, a, b);
      const std::int64_t high = result.high >> zeros << zeros;
      return {result.low, high, result.low == 0 && high == 0 ? 31 : zeros};
    }
    switch (node.fn) {
      case Fn::constant:
        return {node.value, node.value, std::countr_zero(node.value | 0x80000000U)};
      case Fn::scalar:
        return {interface_.scalars[node.value].minimum, interface_.scalars[node.value].maximum};
      case Fn::variable:
        return variables_[node.value];
      case Fn::base:
        return range(node.args[0]);
      case Fn::lane:
        return {0, warp_size - 1};
      case Fn::warp:
        return {0, warps_ - 1};
      case Fn::block:
      case Fn::blocks:
        return {0, max_tiles};
      case Fn::cluster_rank:
        return {0, kernel_.work.cluster - 1};
      case Fn::select:
        return {std::min(range(node.args[1]).low, range(node.args[2]).low),
                std::max(range(node.args[1]).high, range(node.args[2]).high)};
      default:
        return {};
    }
  }

  void check_stage(const Expr& stage, int stages, const std::string& name) {
    if (const Interval found = range(stage); !found.fits(1, stages)) {
      findings_.add(Fault::stage_out_of_range, name, "stages {} to {} are used, of {}", found.low, found.high, stages);
    }
  }

  void check_registers(int id, const Expr& word, int words) {
    const RegisterArray& array = kernel_.registers[id];
    if (!range(word).fits(words, array.words))
      findings_.add(Fault::out_of_bounds, array.name, "it has only {} words", array.words);
  }

  void check_shared(const SharedRef& ref, int bytes) {
    const Region& region = kernel_.regions[ref.region];
    check_stage(ref.stage, region.stages, region.name);
    if (const Interval found = range(ref.offset); !found.fits(bytes, region.stage_bytes())) {
      findings_.add(Fault::out_of_bounds, region.name, "bytes {} to {} of a stage of {} are used", found.low,
                    found.high + bytes, region.stage_bytes());
    }
  }

  void check_coordinate(const GlobalTensor& tensor, std::size_t axis, const Expr& coordinate, bool is_below_extent) {
    const Interval found = range(coordinate);
    if (!found.is_natural() || !(is_below_extent || found.high < range(tensor.extents[axis]).low)) {
      findings_.add(Fault::out_of_bounds, tensor.name, "nothing keeps its coordinate on axis {} within the extent",
                    axis);
    }
  }

  void check_node(const Node& node) {
    if (node.fn == Fn::register_word) check_registers(node.value, node.args[0], 1);
    if (node.fn != Fn::load) return;
    const GlobalTensor& tensor = interface_.tensors[node.value];
    for (std::size_t axis = 0; axis < node.args.size(); ++axis) {
      check_coordinate(tensor, axis, node.args[axis], is_at_most(node.args[axis], tensor.extents[axis] - 1));
    }
  }

  void check_references(const References& references) {
    for (const Expr& expr : references.expressions) for_each_node(expr, [&](const Node& node) { check_node(node); });
    for (const auto& [ref, words] : references.registers) check_registers(ref->array, ref->word, words);
    for (const auto& [ref, bytes] : references.shared) check_shared(*ref, bytes);
    for (const MbarrierRef* ref : references.barriers) {
      check_stage(ref->stage, kernel_.barriers[ref->barrier].stages, kernel_.barriers[ref->barrier].name);
    }
    for (const auto& [ref, bytes] : references.global) {
      const GlobalTensor& tensor = interface_.tensors[ref->tensor];
      for (std::size_t axis = 0; axis < ref->coordinates.size(); ++axis) {
        // A placed access tests both of its ends.
        check_coordinate(tensor, axis, ref->condition ? 0 : ref->coordinates[axis],
                         is_at_most(ref->ends[axis], tensor.extents[axis]));
      }
    }
  }

  // TMA stops at the extents by itself, and loads zeros for rows before the first.
  void check_box(const TensorCopy& copy) {
    const TensorMap& map = kernel_.tensor_maps[copy.map];
    const GlobalTensor& tensor = interface_.tensors[map.tensor];
    for (int axis = 0; axis < std::ssize(tensor.extents); ++axis) {
      const bool counts_rows = map.walk ? axis >= 2 : axis == map.row_axis;
      if (!copy.barrier || !counts_rows) check_coordinate(tensor, axis, copy.coordinates[axis], true);
    }
    for (const Expr& tap : copy.taps) {
      if (!range(tap).fits(0, PixelWalk::max_tap))
        findings_.add(Fault::out_of_bounds, tensor.name, "TMA's taps run from 0 to {}", PixelWalk::max_tap);
    }
  }

  void check(const Op& op) {
    check_references(references_of(op, kernel_));
    if (const auto* let = std::get_if<Let>(&op.kind)) {
      if (let->modulus != 0) check_stage(let->value, let->modulus, kernel_.variables[let->variable]);
      variables_[let->variable] = let->modulus != 0 ? Interval{0, let->modulus - 1} : range(let->value);
    } else if (const auto* loop = std::get_if<For>(&op.kind)) {
      const std::int64_t low = range(loop->begin).low;
      variables_[loop->variable] = {low, std::max(low, range(loop->end).high - 1)};
      check(loop->body, warps_);
    } else if (const auto* branch = std::get_if<If>(&op.kind)) {
      check(branch->body, warps_);
      check(branch->otherwise, warps_);
    } else if (const auto* copy = std::get_if<TensorCopy>(&op.kind)) {
      check_box(*copy);
    }
  }

  const Interface& interface_;
  const Kernel& kernel_;
  Findings& findings_;
  std::vector<Interval> variables_;
  int warps_ = 0;
};

}  // namespace

void check_bounds(const Interface& interface, const Kernel& kernel, Findings& findings) {
  BoundsCheck check(interface, kernel, findings);
  check.check(kernel.prologue, kernel.warps());
  for (std::size_t role = 0; role < kernel.roles.size(); ++role)
    check.check(kernel.role_bodies[role], kernel.roles[role].warps);
  check.check(kernel.epilogue, kernel.warps());
}

}  // namespace samebit::ir
