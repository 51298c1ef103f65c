#include "ops/matmul_spec.hpp"

#include "base/error.hpp"
#include "ops/arithmetic.hpp"
#include "ops/context.hpp"
#include "ops/matmul_arguments.hpp"
#include "ops/matmul_plan.hpp"
#include "schedules/matmul.hpp"

namespace samebit {
namespace {

Tensor dense(DType dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols, bool transposed = false) {
  return transposed ? Tensor(nullptr, dtype, {batch, cols, rows}).transposed()
                    : Tensor(nullptr, dtype, {batch, rows, cols});
}

/// Goes the way of a public call, so that the two cannot disagree about a problem's class.
template <class ContextOrTarget>
MatmulPlan plan_on(ContextOrTarget& where, const MatmulSpec& spec, const MatmulOptions& scalars = {.beta = 1}) {
  if (spec.batch < 1 || spec.m < 1 || spec.n < 1 || spec.k < 0) {
    fail(ErrorKind::bad_input,
         "matmul: batch={}, m={}, n={}, k={} leaves nothing to run; k must be at least 0, and the others at least 1",
         spec.batch, spec.m, spec.n, spec.k);
  }
  const Tensor a = dense(spec.a, spec.batch, spec.m, spec.k, spec.trans_a);
  const RightOperand b = spec.weights ? RightOperand(*spec.weights, nullptr, spec.n, spec.k)
                                      : RightOperand(dense(spec.b, spec.batch, spec.k, spec.n, spec.trans_b));
  const Tensor out = dense(spec.out, spec.batch, spec.m, spec.n);
  MatmulOptions options{.contract = spec.contract,
                        .compute = spec.compute,
                        .k_pieces = spec.k_pieces,
                        .alpha = scalars.alpha,
                        .beta = spec.c ? scalars.beta : 0.0F,
                        .int_dot = spec.int_dot,
                        .norm_eps = scalars.norm_eps,
                        .constant_weights = spec.constant_weights};
  if (spec.norm) options.norm_weight = Tensor(nullptr, *spec.norm, {spec.k});
  if (spec.bias) options.bias = Tensor(nullptr, *spec.bias, {spec.n});
  if (spec.c) options.c = dense(*spec.c, spec.batch, spec.m, spec.n);
  check_matmul_shapes(a, b, out, options);
  const Arithmetic arithmetic = resolve_arithmetic(where, arithmetic_request(a, b, options));
  return {a, b, out, options, arithmetic};
}

template <class ContextOrTarget>
MatmulProblem problem_on(ContextOrTarget& where, const MatmulSpec& spec) {
  return plan_on(where, spec).problem();
}

}  // namespace

MatmulProblem problem_of(Context& context, const MatmulSpec& spec) {
  const MatmulProblem problem = problem_on(context, spec);
  context.policy().contracts.require("matmul", problem.arithmetic);
  return problem;
}

MatmulProblem problem_of(const Target& target, const MatmulSpec& spec) { return problem_on(target, spec); }

MatmulPlan plan_of(const Target& target, const MatmulSpec& spec, const MatmulOptions& scalars) {
  return plan_on(target, spec, scalars);
}

Verified compile_schedule(const Target& target, const MatmulSpec& spec, std::string_view schedule) {
  const MatmulProblem problem = problem_of(target, spec);
  return compile_gpu_matmul(problem, target,
                            schedule.empty() ? default_gpu_matmul_schedule(problem, target) : schedule);
}

}  // namespace samebit
