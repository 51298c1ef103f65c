#include "ops/conv_kernels.hpp"

#include <cmath>
#include <utility>

#include "backends/cpu/conv.hpp"
#include "base/error.hpp"
#include "ops/conv_class.hpp"
#include "ops/conv_precompiled.hpp"
#include "ops/grid_work.hpp"
#include "ops/kernel_sources.hpp"
#include "schedules/conv.hpp"

namespace samebit {
namespace {

/// It spells every field, so each kind of kernel is first rid of those that it does not depend on.
std::string conv_key_of(const ConvProblem& problem, const std::string& schedule) {
  return fmt::format("{} {} {}", schedule, problem.shape.images, conv_tuning_class(problem));
}

std::string cpu_conv_key_of(const ConvProblem& problem, const std::string& schedule) {
  return conv_key_of(as_precompiled(problem), schedule);
}

class CpuConvs final : public PrecompiledKernels<ConvKernels> {
 public:
  explicit CpuConvs(const Backend& backend)
      : PrecompiledKernels({cpu_conv_key_of, cpu_conv_arguments}), backend_(backend) {}

  [[nodiscard]] std::vector<std::string> schedules(const ConvProblem& problem) const override {
    return cpu_conv_schedules(problem);
  }
  [[nodiscard]] std::string default_schedule(const ConvProblem& problem) const override {
    return cpu_conv_schedules(problem).front();
  }
  [[nodiscard]] std::string refusal(const ConvProblem& problem, std::string_view schedule) const override {
    return cpu_conv_refusal(problem, schedule);
  }
  [[nodiscard]] Work work(const ConvProblem& problem, std::string_view schedule) const override {
    // The threads share out tasks of about this size.
    constexpr double task_flops = 1 << 22;
    Work work = ConvKernels::work(problem, schedule);
    work.family = name_of(problem.direction);
    work.instructions =
        fmt::format("{}_{}", name_of(problem.arithmetic.contract), name_of(problem.arithmetic.operands));
    work.blocks = std::ceil(work.flops / task_flops);
    return work;
  }

 private:
  [[nodiscard]] std::shared_ptr<const Executable> wrap(const ConvProblem& problem,
                                                       const std::string& schedule) const override {
    return precompiled_conv(backend_, problem, schedule);
  }

  const Backend& backend_;
};

class GeneratedConvs final : public GeneratedKernels<ConvKernels> {
 public:
  explicit GeneratedConvs(ProgramLoader loader)
      : GeneratedKernels({conv_key_of, gpu_conv_arguments}, std::move(loader)) {}

  [[nodiscard]] std::vector<std::string> schedules(const ConvProblem& problem) const override {
    return gpu_conv_schedules(on_target(problem), target());
  }
  [[nodiscard]] std::string default_schedule(const ConvProblem& problem) const override {
    return default_gpu_conv_schedule(on_target(problem), target());
  }
  [[nodiscard]] std::string default_with_workspace(const ConvProblem& problem) const override {
    return default_gpu_conv_schedule(on_target(problem), target(), /*has_workspace=*/true);
  }
  [[nodiscard]] std::string refusal(const ConvProblem& problem, std::string_view schedule) const override {
    return gpu_conv_refusal(on_target(problem), target(), schedule);
  }
  [[nodiscard]] std::size_t workspace_bytes(const ConvProblem& problem, std::string_view schedule) const override {
    return gpu_conv_workspace_bytes(on_target(problem), schedule);
  }
  [[nodiscard]] Work work(const ConvProblem& problem, std::string_view schedule) const override {
    return on_grid(ConvKernels::work(problem, schedule), schedule,
                   gpu_conv_grid(on_target(problem), target(), schedule), workspace_bytes(problem, schedule));
  }

 private:
  [[nodiscard]] ConvProblem as_generated(const ConvProblem& problem) const override {
    return samebit::as_generated(on_target(problem));
  }
  [[nodiscard]] Verified compile(const ConvProblem& generated, const std::string& schedule) const override {
    return compile_gpu_conv(generated, target(), schedule);
  }
};

}  // namespace

Work ConvKernels::work(const ConvProblem& problem, std::string_view /*schedule*/) const {
  Work work{.flops = problem.shape.flops(), .padded_flops = problem.shape.flops(), .blocks = 1};
  for (const ConvTensor tensor : all_conv_tensors) {
    double bytes = size_of(problem.layouts[tensor].dtype);
    for (const std::int64_t extent : extents_of(problem.shape, tensor)) bytes *= static_cast<double>(extent);
    work.bytes += bytes;
  }
  return work;
}

std::unique_ptr<ConvKernels> conv_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache,
                                              bool frozen) {
  if (backend.target() == nullptr) return std::make_unique<CpuConvs>(backend);
  return std::make_unique<GeneratedConvs>(ProgramLoader(backend, library, std::move(cache), frozen));
}

}  // namespace samebit
