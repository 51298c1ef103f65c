#include "tune/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.hpp"
#include "tune/profile.hpp"

namespace samebit {
namespace {

using namespace std::string_view_literals;

constexpr std::array strategy_names{"race"sv, "sequential"sv};
constexpr std::array scope_names{"all"sv,       "dense"sv, "convolution"sv, "convolution-gradients"sv,
                                 "attention"sv, "rows"sv};
constexpr std::array effort_names{"normal"sv, "high"sv, "highest"sv};

template <class Enum, std::size_t count>
Enum parse(std::string_view what, const std::array<std::string_view, count>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail(ErrorKind::bad_input, "unknown {} '{}'; use one of {}", what, name, fmt::join(names, ", "));
  }
  return static_cast<Enum>(found - names.begin());
}

void require_within(std::string_view name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail(ErrorKind::bad_input, "tuning: {} is {}, and must be {}", name, value,
       most == std::numeric_limits<double>::infinity() ? fmt::format("{} or more", least)
                                                       : fmt::format("from {} to {}", least, most));
}

}  // namespace

TuneOptions tune_options(Effort effort, double budget_seconds) {
  switch (effort) {
    case Effort::normal:
      return {.budget_seconds = budget_seconds};
    case Effort::high:
      return {.budget_seconds = budget_seconds, .sample_pairs = 12, .least_improvement = 0.02};
    case Effort::highest:
      return {.budget_seconds = budget_seconds, .sample_pairs = 30, .least_improvement = 0.01};
  }
  fail(ErrorKind::bad_input, "tuning: there is no effort {}", static_cast<int>(effort));
}

void check_options(const TuneOptions& options) {
  constexpr double unlimited = std::numeric_limits<double>::infinity();
  require_within("budget_seconds", options.budget_seconds, 0, unlimited);
  require_within("strategy", static_cast<int>(options.strategy), 0, strategy_names.size() - 1);
  require_within("scope", static_cast<int>(options.scope), 0, scope_names.size() - 1);
  require_within("max_classes", static_cast<double>(options.max_classes), 1, unlimited);
  require_within("scratch_bytes", static_cast<double>(options.scratch_bytes), 1, unlimited);
  require_within("warm_ups", options.warm_ups, 0, 1000);
  // One pair has no spread, and so would take any noise for a gain.
  require_within("sample_pairs", options.sample_pairs, 2, 1000);
  require_within("sample_seconds", options.sample_seconds, 1e-6, 10);
  require_within("least_improvement", options.least_improvement, 0, 0.99);
  require_within("calibration_share", options.calibration_share, 0, 0.9);
  if (!options.profile.empty()) parse_profile(options.profile);
}

bool in_scope(Scope kind, Scope scope) {
  return kind == scope || kind == Scope::all || scope == Scope::all ||
         (kind == Scope::convolution_gradients && scope == Scope::convolution);
}

std::string_view name_of(Strategy strategy) { return strategy_names.at(static_cast<std::size_t>(strategy)); }
std::string_view name_of(Scope scope) { return scope_names.at(static_cast<std::size_t>(scope)); }
std::string_view name_of(Effort effort) { return effort_names.at(static_cast<std::size_t>(effort)); }

Strategy parse_strategy(std::string_view name) { return parse<Strategy>("strategy", strategy_names, name); }
Scope parse_scope(std::string_view name) { return parse<Scope>("scope", scope_names, name); }
Effort parse_effort(std::string_view name) { return parse<Effort>("effort", effort_names, name); }

}  // namespace samebit
