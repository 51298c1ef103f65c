#include "ops/matmul_kernels.hpp"

#include <utility>

#include "backends/cpu/matmul.hpp"
#include "base/error.hpp"
#include "ops/grid_work.hpp"
#include "ops/kernel_sources.hpp"
#include "ops/matmul_class.hpp"
#include "ops/matmul_precompiled.hpp"
#include "schedules/matmul.hpp"

namespace samebit {
namespace {

/// Extents are run-time values, and a kernel is the same wherever its memory lies.
std::string key_of(const MatmulProblem& problem, const std::string& schedule) {
  MatmulProblem any = problem;
  any.batch = any.m = any.n = any.k = 0;
  any.a.on_host = any.b.on_host = any.out.on_host = false;
  return schedule + ' ' + matmul_tuning_class(any);
}

constexpr KernelBinding<MatmulKernels> binding{key_of, gpu_matmul_arguments};

class CpuMatmuls final : public PrecompiledKernels<MatmulKernels> {
 public:
  explicit CpuMatmuls(const Backend& backend) : PrecompiledKernels(binding), backend_(backend) {}

  [[nodiscard]] std::vector<std::string> schedules(const MatmulProblem& problem) const override {
    return cpu_matmul_schedules(problem);
  }
  [[nodiscard]] std::string default_schedule(const MatmulProblem& problem) const override {
    return default_cpu_matmul_schedule(problem);
  }
  [[nodiscard]] std::string refusal(const MatmulProblem& problem, std::string_view schedule) const override {
    return cpu_matmul_refusal(problem, schedule);
  }
  [[nodiscard]] Work work(const MatmulProblem& problem, std::string_view schedule) const override {
    const Arithmetic& arithmetic = problem.arithmetic;
    Work work = MatmulKernels::work(problem, schedule);
    work.family = schedule.substr(0, schedule.find('-'));
    work.instructions = arithmetic.int_dot
                            ? "int_dot"
                            : fmt::format("{}_{}", name_of(arithmetic.contract), name_of(arithmetic.operands));
    work.blocks = static_cast<double>(cpu_matmul_tasks(problem, schedule));
    return work;
  }

 private:
  [[nodiscard]] std::shared_ptr<const Executable> wrap(const MatmulProblem& problem,
                                                       const std::string& schedule) const override {
    return precompiled_matmul(backend_, problem, schedule);
  }

  const Backend& backend_;
};

class GeneratedMatmuls final : public GeneratedKernels<MatmulKernels> {
 public:
  GeneratedMatmuls(ProgramLoader loader, CompileMatmul compile)
      : GeneratedKernels(binding, std::move(loader)), compile_(compile ? std::move(compile) : compile_gpu_matmul) {}

  [[nodiscard]] std::vector<std::string> schedules(const MatmulProblem& problem) const override {
    return gpu_matmul_schedules(as_generated(problem), target());
  }
  [[nodiscard]] std::string default_schedule(const MatmulProblem& problem) const override {
    return default_gpu_matmul_schedule(as_generated(problem), target());
  }
  [[nodiscard]] std::string default_with_workspace(const MatmulProblem& problem) const override {
    return default_gpu_matmul_schedule(as_generated(problem), target(), /*has_workspace=*/true);
  }
  [[nodiscard]] std::string refusal(const MatmulProblem& problem, std::string_view schedule) const override {
    return gpu_matmul_refusal(as_generated(problem), target(), schedule);
  }
  [[nodiscard]] std::size_t workspace_bytes(const MatmulProblem& problem, std::string_view schedule) const override {
    return gpu_matmul_workspace_bytes(as_generated(problem), schedule);
  }

  [[nodiscard]] Work work(const MatmulProblem& problem, std::string_view schedule) const override {
    return on_grid(MatmulKernels::work(problem, schedule), schedule,
                   gpu_matmul_grid(as_generated(problem), target(), schedule), workspace_bytes(problem, schedule));
  }

 private:
  [[nodiscard]] MatmulProblem as_generated(const MatmulProblem& problem) const override { return on_target(problem); }

  [[nodiscard]] Verified compile(const MatmulProblem& generated, const std::string& schedule) const override {
    return compile_(generated, target(), schedule);
  }

  CompileMatmul compile_;
};

}  // namespace

Work MatmulKernels::work(const MatmulProblem& problem, std::string_view /*schedule*/) const {
  const auto batch = static_cast<double>(problem.batch);
  const auto bytes_of = [&](std::int64_t rows, std::int64_t cols, DType dtype) {
    return batch * static_cast<double>(rows * cols) * size_of(dtype);
  };
  const double weights = problem.packed ? 4 * static_cast<double>(packed_format_of(problem).words(problem.n, problem.k))
                                        : bytes_of(problem.k, problem.n, problem.b.dtype);
  const double flops = 2 * batch * static_cast<double>(problem.m * problem.n) * static_cast<double>(problem.k);
  return {.flops = flops,
          .padded_flops = flops,
          .bytes = bytes_of(problem.m, problem.k, problem.a.dtype) + weights +
                   bytes_of(problem.m, problem.n, problem.out.dtype) +
                   (problem.c ? bytes_of(problem.m, problem.n, *problem.c) : 0),
          .blocks = 1};
}

std::unique_ptr<MatmulKernels> matmul_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache,
                                                  bool frozen, CompileMatmul compile) {
  if (backend.target() == nullptr) return std::make_unique<CpuMatmuls>(backend);
  return std::make_unique<GeneratedMatmuls>(ProgramLoader(backend, library, std::move(cache), frozen),
                                            std::move(compile));
}

}  // namespace samebit
