#include <numeric>

#include "compiler/interp/machine.hpp"

namespace samebit::interp {

using ir::Fault;
using ir::Fn;

namespace {

Word dot_bytes(Word unsigned_bytes, Word signed_bytes, Word sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<std::uint8_t>(unsigned_bytes >> shift) * static_cast<std::int8_t>(signed_bytes >> shift);
  }
  return sum;
}

}  // namespace

void Machine::evaluate(Warp& warp, const ir::Node& node, Lanes& result) {
  if (ir::is_integer_function(node.fn)) return evaluate_integer(warp, node, result);
  switch (node.fn) {
    case Fn::constant:
    case Fn::scalar: {
      const Word value = node.fn == Fn::constant ? node.value : scalars_[node.value];
      return result.set(node.type == ir::Type::f32 && !has_data_ ? 0 : value);
    }
    case Fn::variable: {
      const Lanes& value = warp.variables[node.value];
      if (value.is_uniform) return result.set(value.words[0]);
      result = value;
      return;
    }
    case Fn::lane:
      result.is_uniform = false;
      return std::iota(result.words.begin(), result.words.end(), 0);
    case Fn::elected:
      require_whole_warp(warp, "an election");
      result = {false, {1}};
      return;
    case Fn::warp:
      return result.set(warp.index);
    case Fn::block:
      return result.set(first_block_ + warp.block);
    case Fn::blocks:
      return result.set(blocks_);
    case Fn::cluster_rank:
      return result.set(warp.block);
    case Fn::register_word:
      result = {false, *touch_registers(warp, node.value, node.args[0])};
      return;
    case Fn::base:
    case Fn::as_real:
    case Fn::as_bits:
      return evaluate(warp, *node.args[0], result);
    case Fn::operand_at:
      return has_data_ ? evaluate(warp, *node.args[0], result) : evaluate_claim(warp, node, result);
    case Fn::load:
      return evaluate_load(warp, node, result);
    default:
      return evaluate_real(warp, node, result);
  }
}

void Machine::evaluate_integer(Warp& warp, const ir::Node& node, Lanes& result) {
  // Most operands are leaves, and a call for each would cost more than the arithmetic.
  const auto operand = [&](const ir::Node& arg, Lanes& value) {
    if (arg.fn == Fn::constant) return value.set(arg.value);
    if (arg.fn == Fn::variable && warp.variables[arg.value].is_uniform) {
      return value.set(warp.variables[arg.value].words[0]);
    }
    return ir::is_integer_function(arg.fn) ? evaluate_integer(warp, arg, value) : evaluate(warp, arg, value);
  };
  Lanes right;
  operand(*node.args[0], result);
  operand(*node.args[1], right);
  ir::with_integer_function(node.fn, [&](auto function) {
    const Word first = right.words[0];
    if (!right.is_uniform) {
      Words& left = result.spread();
      for (int lane = 0; lane < warp_size; ++lane) left[lane] = function(left[lane], right.words[lane]);
    } else if (result.is_uniform) {
      result.words[0] = function(result.words[0], first);
    } else {
      for (Word& word : result.words) word = function(word, first);
    }
  });
}

void Machine::evaluate_real(Warp& warp, const ir::Node& node, Lanes& result) {
  static constexpr Words unused{};
  std::array<Lanes, 3> values;
  std::array<const Words*, 3> args{&unused, &unused, &unused};
  for (std::size_t index = 0; index < node.args.size(); ++index) {
    evaluate(warp, *node.args[index], values.at(index));
    args[index] = &values[index].spread();
  }
  result.is_uniform = false;
  if (node.fn == Fn::select) {
    for (int lane = 0; lane < warp_size; ++lane) result.words[lane] = (*args[(*args[0])[lane] != 0 ? 1 : 2])[lane];
  } else if (node.fn == Fn::dot_bytes) {
    for (int lane = 0; lane < warp_size; ++lane)
      result.words[lane] = has_data_ ? dot_bytes((*args[0])[lane], (*args[1])[lane], (*args[2])[lane]) : 0;
  } else if (node.fn == Fn::shuffle_xor) {
    require_whole_warp(warp, "a shuffle");
    for (int lane = 0; lane < warp_size; ++lane) result.words[lane] = (*args[0])[(lane ^ node.value) & (warp_size - 1)];
  } else {
    domain_.apply(node.fn, node.value, args, result.words);
  }
}

void Machine::evaluate_claim(Warp& warp, const ir::Node& node, Lanes& result) {
  Lanes k;
  evaluate(warp, *node.args[1], k);
  result.is_uniform = false;
  const Words* place = &k.spread();
  domain_.apply(node.fn, 0, {place, place, place}, result.words);
}

void Machine::evaluate_load(Warp& warp, const ir::Node& node, Lanes& result) {
  const ir::GlobalTensor& tensor = interface_.tensors[node.value];
  if (!has_data_ && tensor.use == ir::Use::input && tensor.reduction_axis < 0 && !tensor.stand_in) return result.set(0);
  GlobalLanes lanes;
  for (std::size_t axis = 0; axis < lanes.coordinates.size(); ++axis) {
    lanes.coordinates[axis].set(0);
    if (axis < node.args.size()) evaluate(warp, *node.args[axis], lanes.coordinates[axis]);
  }
  result = {false, {}};
  for_each_lane(warp.mask, [&](int lane) {
    Word element = 0;
    domain_.load(node.value, lanes.of(lane), 1, reinterpret_cast<std::byte*>(&element));
    result.words[lane] = is_real(tensor.dtype) ? domain_.widen(tensor.dtype, Format::f32, element) : element;
  });
}

std::int32_t Machine::uniform(Warp& warp, const ir::Expr& expr) {
  if (expr->fn == Fn::constant) return expr->value;
  Lanes value;
  evaluate(warp, *expr, value);
  const Word first = value[std::countr_zero(warp.mask)];
  if (!value.is_uniform) {
    for_each_lane(warp.mask, [&](int lane) {
      if (value.words[lane] != first)
        findings_.add(Fault::malformed, kernel_.name, "lanes disagree on a value that a warp shares");
    });
  }
  return static_cast<std::int32_t>(first);
}

Words* Machine::touch_registers(Warp& warp, int array, const ir::Expr& word) {
  Warp::Hazard& hazard = warp.hazards[array];
  if (!ordering_.has_retired(warp.id, hazard.product_group)) {
    findings_.add(Fault::unretired_use, kernel_.registers[array].name, "it is used while a wgmma on it is in flight");
  }
  hazard.is_fenced = false;
  return &warp.registers[first_register_[array] + uniform(warp, word)];
}

void Machine::execute(Warp& warp, const ir::SetRegister& op) {
  Lanes value;
  evaluate(warp, *op.value, value);
  Words& target = *touch_registers(warp, op.to.array, op.to.word);
  if (warp.mask == all_lanes) {
    target = value.spread();
  } else {
    for_each_lane(warp.mask, [&](int lane) { target[lane] = value[lane]; });
  }
}

}  // namespace samebit::interp
