#include "schedules/matmul_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "schedules/spelling.hpp"

namespace samebit {
namespace {

constexpr std::array<std::string_view, 5> family_names{"wgmma", "mma", "skinny", "fma", "coop"};
constexpr std::array<std::pair<std::string_view, bool MatmulConfig::*>, 12> flags{
    {{"-nfirst", &MatmulConfig::n_leads},
     {"-tma", &MatmulConfig::tma},
     {"-swap", &MatmulConfig::swap},
     {"-staged", &MatmulConfig::staged},
     {"-parked", &MatmulConfig::parked},
     {"-early", &MatmulConfig::early},
     {"-eager", &MatmulConfig::eager},
     {"-once", &MatmulConfig::once},
     {"-split", &MatmulConfig::split},
     {"-half", &MatmulConfig::half},
     {"-direct", &MatmulConfig::direct},
     {"-interleaved", &MatmulConfig::interleaved}}};

/// Only TMA prefetches and takes hints, and a multicast takes none.
bool can_load_as_asked(const MatmulConfig& config) {
  const bool loads_early = config.ahead != 0 || config.eager;
  return (config.early || !loads_early) && (config.has_loader() || !(loads_early || config.once)) &&
         !(config.once && config.cluster > 1 && !config.n_leads);
}

bool suits_its_family(const MatmulConfig& config) {
  using enum MatmulFamily;
  const MatmulFamily family = config.family;
  if (config.is_cooperative() ? (family != coop && family != skinny) || config.tma : family == coop) return false;
  const bool is_warp_product = (family == mma || family == skinny) && !config.is_cooperative();
  if ((config.direct && !is_warp_product && !config.swap) || (config.keeps_a() && !(is_warp_product && config.tma)))
    return false;
  if (config.parked && (family != wgmma || config.split)) return false;
  return (!config.tma || family == skinny || family == mma) && (!config.swap || family == wgmma) &&
         (!config.half || family == fma) && (!config.interleaved || (family == fma && !config.half)) &&
         ((config.copiers == 0 && config.prefetch == 1) || !config.has_loader());
}

}  // namespace

std::string_view name_of(MatmulFamily family) { return family_names.at(static_cast<std::size_t>(family)); }

std::string name_of(const MatmulConfig& config) {
  std::string name = fmt::format("{}-{}x{}x{}-w{}x{}-s{}", name_of(config.family), config.m, config.n, config.k,
                                 config.warps_m, config.warps_n, config.stages);
  if (config.prefetch != 1) name += fmt::format("-p{}", config.prefetch);
  if (config.band != 1) name += fmt::format("-b{}", config.band);
  if (config.cluster != 1) name += fmt::format("-c{}", config.cluster);
  if (config.copiers != 0) name += fmt::format("-l{}", config.copiers);
  if (config.ahead != 0) name += fmt::format("-a{}", config.ahead);
  if (config.is_cooperative())
    name += fmt::format("-i{}x{}x{}", config.instruction[0], config.instruction[1], config.instruction[2]);
  if (config.keeps_a()) name += fmt::format("-r{}x{}", config.resident[0], config.resident[1]);
  for (const auto& [text, flag] : flags) {
    if (config.*flag) name += text;
  }
  return name;
}

std::optional<MatmulConfig> parse_matmul_config(std::string_view name) {
  std::string_view rest = name;
  const auto* family = std::ranges::find_if(family_names, [&](std::string_view text) { return take(rest, text); });
  if (family == family_names.end()) return std::nullopt;
  MatmulConfig config{.family = static_cast<MatmulFamily>(family - family_names.begin())};
  const bool has_numbers =
      take(rest, "-", config.m) && take(rest, "x", config.n) && take(rest, "x", config.k) &&
      take(rest, "-w", config.warps_m) && take(rest, "x", config.warps_n) && take(rest, "-s", config.stages) &&
      (!rest.starts_with("-p") || rest.starts_with("-parked") || take(rest, "-p", config.prefetch)) &&
      (!rest.starts_with("-b") || take(rest, "-b", config.band)) &&
      (!rest.starts_with("-c") || take(rest, "-c", config.cluster)) &&
      (!rest.starts_with("-l") || take(rest, "-l", config.copiers)) &&
      (!rest.starts_with("-a") || take(rest, "-a", config.ahead)) &&
      (!rest.starts_with("-i") || rest.starts_with("-interleaved") ||
       (take(rest, "-i", config.instruction[0]) && take(rest, "x", config.instruction[1]) &&
        take(rest, "x", config.instruction[2]))) &&
      (!rest.starts_with("-r") ||
       (take(rest, "-r", config.resident[0]) && take(rest, "x", config.resident[1], max_resident_k)));
  for (const auto& [text, flag] : flags) config.*flag = take(rest, text);
  return has_numbers && suits_its_family(config) && can_load_as_asked(config) && name_of(config) == name
             ? std::optional(config)
             : std::nullopt;
}

}  // namespace samebit
