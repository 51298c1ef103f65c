#include "ops/arithmetic.hpp"

#include "base/error.hpp"
#include "ops/context.hpp"

namespace samebit {
namespace {

/// What the request gives a matrix unit to multiply; f32 if it asks for none and its types suggest none.
Format matrix_operands(const ArithmeticRequest& request) {
  switch (request.compute) {
    case Compute::as_stored:
      return request.a == request.b ? format_of(request.a) : Format::f32;
    case Compute::f16:
      return Format::f16;
    case Compute::bf16:
      return Format::bf16;
    case Compute::tf32:
      return Format::tf32;
  }
  fail(ErrorKind::bad_input, "{}: compute is {}, which is no value of Compute", request.op,
       static_cast<int>(request.compute));
}

Arithmetic integer_dot(const ArithmeticRequest& request) {
  const auto refuse = [](std::string_view what) {
    fail(ErrorKind::bad_input, "matmul: int_dot is a contract of its own, and takes no {}; leave out one of the two",
         what);
  };
  if (!request.contract.empty() && uses_matrix_unit(parse_contract(request.contract))) refuse(request.contract);
  if (request.compute != Compute::as_stored) refuse("compute");
  if (request.k_pieces != 1) refuse("k_pieces");
  return {.contract = Contract::fma_ftz, .int_dot = true};
}

/// `default_contract` is asked only when the request names none, because a device has to run a probe to answer.
template <class DefaultContract>
Arithmetic resolve(const ArithmeticRequest& request, const DefaultContract& default_contract) {
  if (!is_power_of_two(request.k_pieces) || request.k_pieces > max_k_pieces) {
    fail(ErrorKind::bad_input, "{}: k_pieces is {}; use a power of two from 1 to {}", request.op, request.k_pieces,
         max_k_pieces);
  }
  if (request.int_dot) return integer_dot(request);
  Arithmetic arithmetic{.operands = matrix_operands(request), .k_pieces = request.k_pieces};
  arithmetic.contract =
      request.contract.empty() ? default_contract(arithmetic.operands) : parse_contract(request.contract);
  if (!uses_matrix_unit(arithmetic.contract)) {
    if (request.compute == Compute::as_stored) arithmetic.operands = Format::f32;
  } else if (arithmetic.operands == Format::f32) {
    arithmetic.operands = Format::tf32;
  }
  return arithmetic;
}

}  // namespace

ArithmeticRequest arithmetic_request(const Tensor& a, const RightOperand& b, const MatmulOptions& options) {
  return {a.dtype(), b.dtype_beside(a), options.contract, options.compute, options.k_pieces, options.int_dot};
}

Arithmetic resolve_arithmetic(Context& context, const ArithmeticRequest& request) {
  Probes& probes = context.probes();
  const Arithmetic arithmetic = resolve(request, [&](Format operands) { return probes.default_contract(operands); });
  if (const std::string& why = probes.refusal(arithmetic.contract, arithmetic.operands); !why.empty()) {
    fail(ErrorKind::unsupported, "{}: {}", request.op, why);
  }
  return arithmetic;
}

Arithmetic allowed_arithmetic(Context& context, const ArithmeticRequest& request) {
  const Arithmetic arithmetic = resolve_arithmetic(context, request);
  context.policy().contracts.require(request.op, arithmetic);
  return arithmetic;
}

Arithmetic resolve_arithmetic(const Target& target, const ArithmeticRequest& request) {
  const Arithmetic arithmetic = resolve(request, [&](Format operands) { return target.default_contract(operands); });
  const Contract expected = target.default_contract(arithmetic.operands);
  if (uses_matrix_unit(arithmetic.contract) &&
      arithmetic.contract != with_flushing(expected, flushes(arithmetic.contract))) {
    fail(ErrorKind::unsupported,
         "{3}: contract {0} is not what {1} computes; use {2}, or fma for the same bits on every device",
         name_of(arithmetic.contract), target.name, name_of(expected), request.op);
  }
  return arithmetic;
}

Arithmetic as_generated(Arithmetic arithmetic, const Target& target) {
  if (uses_matrix_unit(arithmetic.contract) && uses_matrix_unit(target.matrix_contract))
    arithmetic.contract = with_flushing(target.matrix_contract, flushes(arithmetic.contract));
  return arithmetic;
}

}  // namespace samebit
