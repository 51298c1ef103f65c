#include "ops/matmul_description.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "contract/packed_panels.hpp"
#include "io/host_tensor.hpp"
#include "io/quantities.hpp"
#include "ops/matmul_arguments.hpp"
#include "ops/observation.hpp"

namespace samebit {
namespace {

using Role = TracedSetting::Role;

/// By Compute: what the operands are rounded to. f32 changes none.
constexpr std::array<std::string_view, 4> roundings{"f32", "f16", "bf16", "tf32"};

Compute compute_of(const TracedCall& call, std::string_view name) {
  const std::string& value = call.setting(name).value;
  const auto* found = std::ranges::find(roundings, value);
  if (found == roundings.end()) fail(ErrorKind::bad_input, "{}: {} cannot be '{}'", call.op, name, value);
  return static_cast<Compute>(found - roundings.begin());
}

/// A trace holds packed weights as their panels, whose extents must be those that the other tensors imply.
RightOperand right_operand_of(const TracedCall& call, const Tensor& a, const Tensor& out) {
  const Tensor& stored = call.tensor("b");
  const TracedSetting* format = call.find_setting("weights");
  if (format == nullptr) return stored;
  if (const std::string& layout = call.setting("weights_layout").value;
      parse_number<int>(layout) != panel_layout_version) {
    fail(ErrorKind::unsupported, "matmul: the weights are in layout {}, and this samebit reads layout {}", layout,
         panel_layout_version);
  }
  const RightOperand b(parse_weight_format(format->value), stored.data(), broadcast_extent(out, 0),
                       broadcast_extent(a, 0));
  if (const Tensor panels = b.memory();
      stored.dtype() != DType::i32 || !std::ranges::equal(stored.shape(), panels.shape())) {
    fail(ErrorKind::bad_input, "matmul: b is {} {}, but {} weights for these a and out are i32 {}",
         name_of(stored.dtype()), shape_text(stored.shape()), format->value, shape_text(panels.shape()));
  }
  return b;
}

}  // namespace

void describe_request(const std::string& contract, Compute compute, std::vector<TracedSetting>& settings) {
  settings.push_back({Role::request, "asked_contract", contract});
  settings.push_back({Role::request, "asked_compute", std::string(roundings.at(static_cast<int>(compute)))});
}

TracedArithmetic::TracedArithmetic(const TracedCall& call)
    : contract(name_of(parse_contract(call.setting("contract").value))),
      compute(compute_of(call, "operands")),
      k_pieces(parse_number<int>(call.setting("k_pieces").value).value_or(-1)),
      asked_contract(call.setting("asked_contract").value),
      asked_compute(compute_of(call, "asked_compute")) {}

CallDescription describe_matmul(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options,
                                const MatmulProblem& problem) {
  CallDescription call{"matmul", problem.arithmetic};
  call.settings.reserve(8);
  call.tensors.reserve(5);
  const bool has_c = options.c && reads_c(options);
  call.settings.push_back(TracedSetting::of_real("alpha", options.alpha));
  call.settings.push_back(TracedSetting::of_real("beta", has_c ? options.beta : 0));
  describe_request(options.contract, options.compute, call.settings);
  if (b.packed) {
    call.settings.push_back({Role::text, "weights", std::string(name_of(*b.packed))});
    call.settings.push_back({Role::text, "weights_layout", std::to_string(panel_layout_version)});
  }
  if (options.norm_weight) call.settings.push_back(TracedSetting::of_real("eps", options.norm_eps));
  if (options.constant_weights) call.settings.push_back({Role::request, "constant_weights", "1"});
  // For an empty output nothing is read, and nothing need be there.
  if (!is_empty(out)) {
    const auto unless_empty = [](const Tensor& operand) {
      return is_empty(operand) ? Tensor(nullptr, operand.dtype(), operand.shape()) : operand;
    };
    call.tensors.push_back({.name = "a", .view = unless_empty(a), .on_host = problem.a.on_host});
    call.tensors.push_back({.name = "b", .view = unless_empty(b.memory()), .on_host = problem.b.on_host});
    if (options.bias) call.tensors.push_back({.name = "bias", .view = *options.bias});
    if (has_c) call.tensors.push_back({.name = "c", .view = *options.c});
    if (options.norm_weight)
      call.tensors.push_back({.name = "norm_weight", .view = unless_empty(*options.norm_weight)});
  }
  call.tensors.push_back({.name = "out", .view = out, .is_output = true, .on_host = problem.out.on_host});
  return call;
}

TracedMatmul::TracedMatmul(const TracedCall& call)
    : a(call.tensor("a")),
      out(call.tensor("out", /*is_output=*/true)),
      b(right_operand_of(call, a, out)),
      arithmetic(call),
      options{.contract = arithmetic.contract,
              .compute = arithmetic.compute,
              .k_pieces = arithmetic.k_pieces,
              .alpha = call.setting("alpha").real(),
              .beta = call.setting("beta").real(),
              .int_dot = call.find_setting("int_dot") != nullptr,
              .constant_weights = call.find_setting("constant_weights") != nullptr} {
  if (call.find_tensor("bias") != nullptr) options.bias = call.tensor("bias");
  if (call.find_tensor("c") != nullptr) options.c = call.tensor("c");
  if (call.find_tensor("norm_weight") != nullptr) {
    options.norm_weight = call.tensor("norm_weight");
    options.norm_eps = call.setting("eps").real();
  }
}

}  // namespace samebit
