#include "schedules/conv.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "compiler/verify/verify.hpp"
#include "schedules/conv_loaders.hpp"
#include "schedules/conv_space.hpp"
#include "schedules/matmul_builder.hpp"

namespace samebit {
namespace {

/// At least one of them needs no workspace.
std::vector<MatmulConfig> candidates_of(const ConvProblem& problem, const Target& target) {
  const ConvProduct product(problem);
  std::vector<MatmulConfig> candidates = conv_candidates(product, target);
  if (std::ranges::count(candidates, false, &MatmulConfig::split) > 0) return candidates;
  if (target.max_loop_tests > 0) {
    fail(ErrorKind::unsupported,
         "{}: a sum of {} products is too long for this driver, which cuts loops short after {} turns; use lavapipe 26 "
         "or later, or the cpu",
         name_of(problem.direction), product.extent(product.k), target.max_loop_tests);
  }
  fail(ErrorKind::unsupported,
       "{}: no schedule for {} computes {} of {}; use {}, or fma for the same bits on every device",
       name_of(problem.direction), target.name, name_of(problem.arithmetic.contract),
       name_of(problem.arithmetic.operands), name_of(target.default_contract(problem.arithmetic.operands)));
}

}  // namespace

std::vector<std::string> gpu_conv_schedules(const ConvProblem& problem, const Target& target) {
  std::vector<MatmulConfig> candidates = candidates_of(problem, target);
  const auto unsplit = std::ranges::find(candidates, false, &MatmulConfig::split);
  std::rotate(candidates.begin(), unsplit, unsplit + 1);
  std::vector<std::string> names;
  names.reserve(candidates.size());
  for (const MatmulConfig& config : candidates) names.push_back(name_of(config));
  return names;
}

std::string default_gpu_conv_schedule(const ConvProblem& problem, const Target& target, bool has_workspace) {
  return has_workspace ? name_of(candidates_of(problem, target).front()) : gpu_conv_schedules(problem, target).front();
}

std::string gpu_conv_refusal(const ConvProblem& problem, const Target& target, std::string_view schedule) {
  const std::optional<MatmulConfig> config = parse_matmul_config(schedule);
  if (!config) return "it is not the name of a tiled GPU schedule";
  const ConvProduct product(problem);
  return refusal_of(conv_design(product, *config, target), product);
}

MatmulGrid gpu_conv_grid(const ConvProblem& problem, const Target& target, std::string_view schedule) {
  return gpu_matmul_grid(product_of(problem), target, schedule);
}

ConvProblem as_generated(const ConvProblem& problem) {
  ConvProblem generated = problem;
  generated.shape.images = 1;
  for (const ConvTensor tensor : all_conv_tensors) generated.layouts[tensor].on_host = false;
  return generated;
}

Verified compile_gpu_conv(const ConvProblem& problem, const Target& target, std::string_view schedule) {
  std::string why = gpu_conv_refusal(problem, target, schedule);
  if (const std::optional<MatmulConfig> config = parse_matmul_config(schedule); config && why.empty()) {
    const ConvProduct product(problem);
    ir::Schedule built = build_matmul(product_of(problem), conv_design(product, *config, target));
    const ir::Placement& placed = built.placement.emplace(conv_placement(product, *config));
    // A view of the partial sums takes the vectors that their memory allows.
    for (std::size_t id = 0; id < placed.loaders.size(); ++id) {
      ir::GlobalTensor& view = built.interface.tensors[id];
      if (view.use == ir::Use::scratch)
        view.vector_bytes = placed.interface.tensors[placed.loaders[id].tensor].vector_bytes;
    }
    const Verification verification = verify(built, target);
    if (verification.verified) return *verification.verified;
    why = verification.findings.text();
  }
  fail(ErrorKind::unsupported, "{}: schedule '{}' is refused: {}", name_of(problem.direction), schedule, why);
}

std::size_t gpu_conv_workspace_bytes(const ConvProblem& problem, std::string_view schedule) {
  return gpu_matmul_workspace_bytes(product_of(problem), schedule);
}

}  // namespace samebit
