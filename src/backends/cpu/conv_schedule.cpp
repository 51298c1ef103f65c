#include "backends/cpu/conv_schedule.hpp"

#include <algorithm>
#include <tuple>

#include "backends/cpu/conv.hpp"
#include "backends/cpu/conv_product.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

struct ProductExtents {
  std::int64_t m, n, k;
};

// Of the first phase, before any transposition.
ProductExtents first_extents(const ConvProblem& problem) {
  const ConvProduct product = product_of({problem.direction, problem.shape}, 0);
  return {product.out.rows.size(), product.out.cols.size(), product.k};
}

// As the family's tiles see them. K is the most that any phase may have.
ProductExtents tiled_extents(const ConvProblem& problem, Family family) {
  ProductExtents extents = first_extents(problem);
  if (problem.direction == ConvDirection::grad_input) extents.k = problem.shape.taps() * problem.shape.group_filters();
  if (family == Family::depthwise) extents.n = problem.shape.groups;
  if (runs_transposed(problem, family)) std::swap(extents.m, extents.n);
  return extents;
}

bool depthwise_can_run(const ConvProblem& problem) {
  return !uses_matrix_unit(problem.arithmetic.contract) && is_depthwise(problem.direction, problem.shape);
}

Schedule default_conv_schedule(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  if (uses_matrix_unit(problem.arithmetic.contract)) return {Family::packed, 384, 128, 256};
  if (depthwise_can_run(problem) && shape.groups >= 4 * first_extents(problem).n) {
    return {Family::depthwise, 1536, 1024, 64};
  }
  // Transposed, each tile of pixels gathers all the weights again, from a stride of a kernel's taps.
  const bool gathers =
      problem.direction != ConvDirection::grad_weight && shape.taps() > 1 && runs_transposed(problem, Family::packed);
  const int k = gathers ? 128 : 256;
  return {Family::packed, 1536, cached_block_floats() / k, k};
}

std::vector<Schedule> conv_candidates(const ConvProblem& problem) {
  std::vector<Schedule> offers{default_conv_schedule(problem)};
  if (depthwise_can_run(problem) && problem.shape.groups > 1) {
    for (const int n : {64, 256, 1024}) {
      for (const int m : {1536, 192}) offers.push_back({Family::depthwise, m, n, 64});
    }
  }
  for (const int m : {1536, 192}) {
    for (const auto& [n, k] :
         {std::pair{512, 256}, {256, 512}, {128, 1024}, {1024, 128}, {256, 256}, {64, 1024}, {128, 128}}) {
      offers.push_back({Family::packed, m, n, k});
    }
  }

  const auto effect = [&](const Schedule& schedule) {
    const ProductExtents extents = tiled_extents(problem, schedule.family);
    return std::tuple(schedule.family, std::min<std::int64_t>(schedule.m, extents.m),
                      std::min<std::int64_t>(schedule.n, extents.n), std::min<std::int64_t>(schedule.k, extents.k));
  };
  std::vector<Schedule> found;
  std::vector<decltype(effect(offers.front()))> effects;
  for (const Schedule& offer : offers) {
    effects.push_back(effect(offer));
    if (std::count(effects.begin(), effects.end(), effects.back()) == 1) found.push_back(offer);
  }
  return found;
}

}  // namespace

bool runs_transposed(const ConvProblem& problem, Family family) {
  if (family == Family::depthwise) return false;
  const ProductExtents extents = first_extents(problem);
  // Lanes lie along the result's contiguous axis. A weight gradient's result is small, and there the larger operand, x,
  // is the one that should be copied without a transposition.
  const bool by_column = problem.direction == ConvDirection::grad_weight
                             ? problem.layouts.x.order == ConvOrder::channels_last
                             : problem.layouts[result_of(problem.direction)].order == ConvOrder::channels_first;
  return runs_transposed({.m = extents.m,
                          .n = extents.n,
                          .out = {.contiguous = by_column ? Contiguous::along_column : Contiguous::along_row}});
}

}  // namespace samebit::cpu

namespace samebit {

std::vector<std::string> cpu_conv_schedules(const ConvProblem& problem) {
  std::vector<std::string> names;
  for (const cpu::Schedule& schedule : cpu::conv_candidates(problem)) names.push_back(name_of(schedule));
  return names;
}

std::string cpu_conv_refusal(const ConvProblem& problem, std::string_view schedule) {
  const std::optional<cpu::Schedule> parsed = cpu::parse_schedule(schedule);
  const auto usual = [&] { return name_of(cpu::default_conv_schedule(problem)); };
  if (!parsed || (parsed->family != cpu::Family::packed && parsed->family != cpu::Family::depthwise)) {
    return fmt::format(
        "'{}' is not a CPU schedule for a convolution; use a name such as {}, with m, n and k multiples of {}, {} and "
        "{}, up to {} or {}",
        schedule, usual(), cpu::row_step, cpu::col_step, cpu::k_step, name_of(cpu::largest_packed),
        name_of(cpu::largest_depthwise));
  }
  if (parsed->family == cpu::Family::depthwise && !cpu::depthwise_can_run(problem)) {
    return fmt::format(
        "{} runs only the contract fma, on groups of one channel (for an input gradient, of one filter); use {}",
        schedule, usual());
  }
  return {};
}

}  // namespace samebit
