#include "ops/attention_kernels.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/attention.hpp"
#include "base/error.hpp"
#include "ops/attention_class.hpp"
#include "ops/attention_precompiled.hpp"
#include "ops/kernel_sources.hpp"
#include "schedules/attention.hpp"

namespace samebit {
namespace {

/// It spells every field, so each kind of kernel is first rid of those that it does not depend on.
std::string key_of(const AttentionProblem& problem, const std::string& schedule) {
  const AttentionShape& shape = problem.shape;
  return fmt::format("{} attention {} {} {} {} {} {} {}", schedule, shape.batch, shape.tokens, shape.queries,
                     shape.pages, shape.page_size, shape.pages_each, attention_form_text(problem));
}

std::string cpu_key_of(const AttentionProblem& problem, const std::string& schedule) {
  return key_of(as_precompiled(problem), schedule);
}

double query_count(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  const std::int64_t all = shape.batch * shape.queries;
  return static_cast<double>(problem.has_q_offsets ? std::min(all, shape.tokens) : all);
}

class CpuAttention final : public PrecompiledKernels<AttentionKernels> {
 public:
  explicit CpuAttention(const Backend& backend)
      : PrecompiledKernels({cpu_key_of, gpu_attention_arguments}), backend_(backend) {}

  [[nodiscard]] std::vector<std::string> schedules(const AttentionProblem& problem) const override {
    return cpu_attention_schedules(problem);
  }
  [[nodiscard]] std::string default_schedule(const AttentionProblem& problem) const override {
    return cpu_attention_schedules(problem).front();
  }
  [[nodiscard]] std::string refusal(const AttentionProblem& problem, std::string_view schedule) const override {
    return cpu_attention_refusal(problem, schedule);
  }

 private:
  [[nodiscard]] std::shared_ptr<const Executable> wrap(const AttentionProblem& problem,
                                                       const std::string& schedule) const override {
    return precompiled_attention(backend_, problem, schedule);
  }

  const Backend& backend_;
};

class GeneratedAttention final : public GeneratedKernels<AttentionKernels> {
 public:
  explicit GeneratedAttention(ProgramLoader loader)
      : GeneratedKernels({key_of, gpu_attention_arguments}, std::move(loader)) {}

  [[nodiscard]] std::vector<std::string> schedules(const AttentionProblem& problem) const override {
    return gpu_attention_schedules(on_target(problem), target());
  }
  [[nodiscard]] std::string default_schedule(const AttentionProblem& problem) const override {
    return default_gpu_attention_schedule(on_target(problem), target());
  }
  [[nodiscard]] std::string default_with_workspace(const AttentionProblem& problem) const override {
    return default_gpu_attention_schedule(on_target(problem), target(), /*has_workspace=*/true);
  }
  [[nodiscard]] std::string refusal(const AttentionProblem& problem, std::string_view schedule) const override {
    return gpu_attention_refusal(on_target(problem), target(), schedule);
  }
  [[nodiscard]] std::size_t workspace_bytes(const AttentionProblem& problem, std::string_view schedule) const override {
    return gpu_attention_workspace_bytes(on_target(problem), schedule);
  }
  [[nodiscard]] Work work(const AttentionProblem& problem, std::string_view schedule) const override {
    const AttentionFacts facts = gpu_attention_facts(on_target(problem), schedule);
    Work work = AttentionKernels::work(problem, schedule);
    work.family = facts.family;
    work.blocks = facts.blocks;
    work.kernels = facts.kernels;
    work.bytes += 2 * static_cast<double>(workspace_bytes(problem, schedule));
    return work;
  }

 private:
  [[nodiscard]] AttentionProblem as_generated(const AttentionProblem& problem) const override {
    return samebit::as_generated(on_target(problem));
  }

  [[nodiscard]] Verified compile(const AttentionProblem& generated, const std::string& schedule) const override {
    return compile_gpu_attention(generated, target(), schedule);
  }
};

}  // namespace

double attended_pairs(const AttentionProblem& problem) {
  constexpr std::int64_t most_samples = 256;
  const AttentionShape& shape = problem.shape;
  const std::int64_t slots = usual_slots(problem), samples = std::min(shape.queries, most_samples);
  std::int64_t keys = 0;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const std::int64_t slot = slots - shape.queries + (2 * sample + 1) * shape.queries / (2 * samples);
    const std::int64_t first = std::max<std::int64_t>(slot - shape.back, 0);
    keys += std::max(std::min(slot + shape.ahead + 1, slots), first) - first;
  }
  return query_count(problem) * static_cast<double>(shape.heads * keys) / static_cast<double>(samples);
}

Work AttentionKernels::work(const AttentionProblem& problem, std::string_view /*schedule*/) const {
  const AttentionShape& shape = problem.shape;
  const double head_bytes = shape.head_size * size_of(problem.dtype());
  const std::int64_t slots = std::min(usual_slots(problem), shape.back + shape.queries);
  const double flops = 4.0 * shape.head_size * attended_pairs(problem);
  const double cached_heads = static_cast<double>(shape.batch * shape.kv_heads) * static_cast<double>(slots);
  // No profile has a rate for a product with a softmax in it, so only decode has a prediction.
  return {.flops = flops,
          .padded_flops = is_decode(shape) ? 0 : flops,
          .bytes = 2 * head_bytes * (query_count(problem) * static_cast<double>(shape.heads) + cached_heads),
          .blocks = static_cast<double>(shape.batch * shape.kv_heads)};
}

std::unique_ptr<AttentionKernels> attention_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache,
                                                        bool frozen) {
  if (backend.target() == nullptr) return std::make_unique<CpuAttention>(backend);
  return std::make_unique<GeneratedAttention>(ProgramLoader(backend, library, std::move(cache), frozen));
}

}  // namespace samebit
