#include "schedules/gemv_config.hpp"

#include <fmt/core.h>

#include "schedules/spelling.hpp"

namespace samebit {

std::string name_of(const GemvConfig& config) {
  return fmt::format("gemv-{}x{}x{}-w{}-l{}-v{}{}{}", config.m, config.n, config.k, config.warps, config.lanes,
                     config.vector, config.shuffle ? "-shuffle" : "", config.mma ? "-mma" : "");
}

std::optional<GemvConfig> parse_gemv_config(std::string_view name) {
  std::string_view rest = name;
  GemvConfig config;
  const bool has_numbers = take(rest, "gemv-", config.m) && take(rest, "x", config.n) && take(rest, "x", config.k) &&
                           take(rest, "-w", config.warps) && take(rest, "-l", config.lanes) &&
                           take(rest, "-v", config.vector);
  config.shuffle = take(rest, "-shuffle");
  config.mma = take(rest, "-mma");
  return has_numbers && name_of(config) == name ? std::optional(config) : std::nullopt;
}

}  // namespace samebit
