#include "target/target.hpp"

#include <algorithm>
#include <string>

#include "base/error.hpp"

namespace samebit {
namespace {

template <class... Features>
constexpr std::uint32_t all_of(Features... features) {
  return (static_cast<std::uint32_t>(features) | ...);
}

constexpr std::uint32_t ampere =
    all_of(Feature::ieee_reals, Feature::flushing_reals, Feature::async_copy, Feature::warp_matrix);
constexpr std::uint32_t blackwell =
    ampere | all_of(Feature::tensor_copy, Feature::warp_roles, Feature::dependent_launch);
constexpr std::uint32_t hopper =
    blackwell | all_of(Feature::warpgroup_matrix, Feature::register_reallocation, Feature::clusters);

/// What NVIDIA's driver offers on an H100. A real device describes itself.
Target typical_vulkan() {
  const std::vector<Contract> hopper_chain{Contract::mma_hopper, Contract::mma_hopper_ftz};
  return {.name = "vulkan",
          .dialect = Dialect::glsl,
          .features = all_of(Feature::flushing_reals, Feature::special_values_mode, Feature::nearest_even_mode),
          .matrix_contract = Contract::mma_hopper,
          .shared_bytes = 48 * 1024,
          .multiprocessors = 132,
          .cooperative_matrices = {{16, 16, 16, Format::f16, hopper_chain},
                                   {16, 8, 16, Format::f16, hopper_chain},
                                   {16, 16, 16, Format::bf16, hopper_chain}}};
}

std::vector<Target> make_targets() {
  using enum Dialect;
  return {
      {"sm_80", cuda, 80, ampere, Contract::mma_ampere, 163 * 1024, 108},
      {"sm_89", cuda, 89, ampere, Contract::mma_ampere, 99 * 1024, 128},
      {"sm_90a", cuda, 90, hopper, Contract::mma_hopper, 227 * 1024, 132},
      {"sm_100a", cuda, 100, blackwell, Contract::mma_hopper, 227 * 1024, 148},
      {"sm_120", cuda, 120, blackwell, Contract::mma_hopper, 99 * 1024, 170},
      typical_vulkan(),
      {"metal", msl, 0, all_of(Feature::flushing_reals), Contract::fma, 32 * 1024, 32},
  };
}

}  // namespace

std::string_view name_of(Feature feature) {
  switch (feature) {
    case Feature::async_copy:
      return "cp.async";
    case Feature::warp_matrix:
      return "mma.sync";
    case Feature::tensor_copy:
      return "TMA";
    case Feature::warpgroup_matrix:
      return "wgmma";
    case Feature::register_reallocation:
      return "setmaxnreg";
    case Feature::clusters:
      return "clusters";
    case Feature::warp_roles:
      return "warp roles";
    case Feature::dependent_launch:
      return "dependent launch";
    default:
      break;
  }
  return "such arithmetic";
}

bool Target::has_matrix_unit_for(Format operands) const {
  if (operands == Format::f32 || matrix_contract == Contract::fma) return false;
  return has(Feature::warp_matrix) || std::ranges::any_of(cooperative_matrices, [&](const CooperativeMatrix& matrix) {
           return matrix.operands == operands && std::ranges::count(matrix.contracts, matrix_contract) != 0;
         });
}

Contract Target::default_contract(Format operands) const {
  return with_flushing(has_matrix_unit_for(operands) ? matrix_contract : Contract::fma, flushes_by_default());
}

std::span<const Target> all_targets() {
  // Never freed, so that a call from a static object's destructor still works.
  static const auto* const targets = new std::vector(make_targets());
  return *targets;
}

const Target& find_target(std::string_view name) {
  std::string known;
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", target.name);
  }
  fail(ErrorKind::unsupported, "no target is named '{}'; use one of {}", name, known);
}

}  // namespace samebit
