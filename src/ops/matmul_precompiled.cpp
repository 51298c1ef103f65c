#include "ops/matmul_precompiled.hpp"

#include "backends/cpu/matmul.hpp"
#include "backends/cpu/schedule.hpp"
#include "base/error.hpp"
#include "ops/kernel_sources.hpp"
#include "schedules/matmul_interface.hpp"

namespace samebit {
namespace {

/// The CPU's kernels assume nothing of a layout, and look for a bias and a c as they run.
MatmulProblem any_layout(const MatmulProblem& problem) {
  const auto strided = [](DType dtype) { return OperandLayout{dtype, Contiguous::neither, size_of(dtype)}; };
  return {.a = strided(problem.a.dtype),
          .b = strided(problem.b.dtype),
          .out = strided(problem.out.dtype),
          .bias = problem.bias.value_or(DType::f32),
          .c = problem.c.value_or(DType::f32),
          .arithmetic = problem.arithmetic,
          .packed = problem.packed,
          .norm = problem.norm ? std::optional(strided(problem.norm->dtype)) : std::nullopt};
}

/// The inverse of `gpu_matmul_arguments`.
MatmulCall call_of(const MatmulInterface& in, const MatmulProblem& problem, const Arguments& arguments) {
  const auto scalar = [&](const ir::Expr& expr) { return arguments.scalars[expr->value]; };
  const auto matrices = [&](int id) {
    const auto& [data, strides] = arguments.tensors[id];
    return MatrixView{data, in.declared.tensors[id].dtype, strides[0], strides[1], strides[2]};
  };
  const auto vector = [&](int id) {
    const auto& [data, strides] = arguments.tensors[id];
    return MatrixView{.data = data, .dtype = in.declared.tensors[id].dtype, .col_stride = strides[0]};
  };
  MatmulCall call{.batch = scalar(in.batch),
                  .m = scalar(in.m),
                  .n = scalar(in.n),
                  .k = scalar(in.k),
                  .a = matrices(in.a),
                  .b = problem.packed ? MatrixView{arguments.tensors[in.b].data, problem.a.dtype} : matrices(in.b),
                  .out = matrices(in.out),
                  .alpha = float_of(scalar(in.alpha)),
                  .beta = float_of(scalar(in.beta)),
                  .arithmetic = problem.arithmetic,
                  .packed = problem.packed};
  if (problem.norm) call.norm = {vector(in.norm_weight), float_of(scalar(in.eps))};
  if (const MatrixView bias = vector(in.bias); bias.data != nullptr) call.bias = bias;
  if (const MatrixView c = matrices(in.c); c.data != nullptr) call.c = c;
  return call;
}

}  // namespace

std::shared_ptr<const Executable> precompiled_matmul(const Backend& cpu, const MatmulProblem& problem,
                                                     const std::string& schedule) {
  const std::optional<cpu::Schedule> tile = cpu::parse_schedule(schedule);
  if (!tile) fail(ErrorKind::bad_input, "matmul: {}", cpu_matmul_refusal(problem, schedule));
  const MatmulInterface in(any_layout(problem), {});
  Precompiled kernel = cpu_kernel(schedule, in.declared);
  kernel.nullable = 1U << in.bias | 1U << in.c;
  kernel.tile = fmt::format("m={}, n={}, k={}", tile->m, tile->n, tile->k);
  return std::make_shared<const Executable>(cpu, kernel, [in, problem, schedule](const Arguments& arguments) {
    cpu_matmul(call_of(in, problem, arguments), schedule);
  });
}

}  // namespace samebit
