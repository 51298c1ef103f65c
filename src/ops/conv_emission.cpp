#include "ops/conv_emission.hpp"

#include <algorithm>

#include "backends/cpu/cpu_backend.hpp"
#include "ops/conv_scratch.hpp"
#include "schedules/conv.hpp"

namespace samebit {
namespace {

std::optional<DeviceCheck> check_for(const ConvProblem& problem) {
  constexpr double most_flops = 1 << 25, most_bytes = 1 << 19;
  const ConvProblem corner = with_images(problem, std::min<std::int64_t>(problem.shape.images, 2));
  const std::unique_ptr<Backend> host = open_cpu();
  if (corner.shape.flops() > most_flops ||
      ConvScratch::bytes_for(*host, corner, ConvScratch::Weights::warm) > most_bytes)
    return std::nullopt;
  ConvScratch scratch(*host, corner, 0, ConvScratch::Weights::warm);
  scratch.fill_extreme();
  reference_conv(scratch.call());

  DeviceCheck check{gpu_conv_arguments(scratch.call(), nullptr)};
  const std::array memories{scratch.rows(ConvTensor::x), scratch.rows(ConvTensor::weight), scratch.rows(ConvTensor::y),
                            scratch.bias()};
  for (std::size_t id = 0; id < memories.size(); ++id)
    check.contents.at(id).assign(memories.at(id).begin(), memories.at(id).end());
  return check;
}

}  // namespace

Emission conv_emission(const ConvCall& call, const Target& target) {
  return {.call = gpu_conv_arguments(call, nullptr),
          .check = target.dialect != Dialect::cuda ? check_for(problem_of(call)) : std::nullopt,
          .arithmetic = call.arithmetic};
}

}  // namespace samebit
