#include "schedules/attention_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "schedules/spelling.hpp"

namespace samebit {
namespace {

constexpr std::array<std::string_view, 4> attention_families{"wgmma", "mma", "coop", "fma"};
constexpr std::array<std::pair<std::string_view, bool AttentionConfig::*>, 4> attention_flags{{
    {"-tma", &AttentionConfig::tma},
    {"-parked", &AttentionConfig::parked},
    {"-overlap", &AttentionConfig::overlap},
    {"-split", &AttentionConfig::split},
}};

bool suits_its_family(const AttentionConfig& config) {
  using enum AttentionFamily;
  if ((config.instruction[0] != 0) != (config.family == coop) || (config.parked && config.split)) return false;
  if (config.family == wgmma) return !config.is_sliced() && !config.tma;
  if (config.overlap) return false;
  return config.is_sliced() ? !config.tma && !config.parked : config.family == mma;
}

}  // namespace

std::string_view name_of(AttentionFamily family) { return attention_families.at(static_cast<std::size_t>(family)); }

std::string name_of(const AttentionConfig& config) {
  std::string name = fmt::format("{}-{}-h{}-w{}x{}-s{}", name_of(config.family), config.rows, config.heads,
                                 config.warps_down, config.warps_across, config.stages);
  if (config.is_sliced()) name += fmt::format("-k{}", config.slice);
  if (const auto [m, n, k] = config.instruction; m != 0) name += fmt::format("-i{}x{}x{}", m, n, k);
  for (const auto& [text, flag] : attention_flags) {
    if (config.*flag) name += text;
  }
  return name;
}

std::optional<AttentionConfig> parse_attention_config(std::string_view name) {
  std::string_view rest = name;
  const auto* family = std::ranges::find_if(attention_families, [&](auto text) { return take(rest, text); });
  if (family == attention_families.end()) return std::nullopt;
  AttentionConfig config{.family = static_cast<AttentionFamily>(family - attention_families.begin())};
  auto& [m, n, k] = config.instruction;
  const bool has_numbers =
      take(rest, "-", config.rows) && take(rest, "-h", config.heads) && take(rest, "-w", config.warps_down) &&
      take(rest, "x", config.warps_across) && take(rest, "-s", config.stages) &&
      (!rest.starts_with("-k") || take(rest, "-k", config.slice)) &&
      (!rest.starts_with("-i") || (take(rest, "-i", m) && take(rest, "x", n) && take(rest, "x", k)));
  for (const auto& [text, flag] : attention_flags) config.*flag = take(rest, text);
  return has_numbers && suits_its_family(config) && name_of(config) == name ? std::optional(config) : std::nullopt;
}

}  // namespace samebit
