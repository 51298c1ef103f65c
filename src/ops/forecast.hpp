#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tune/deadline.hpp"

namespace samebit {

struct TimedPart {
  std::function<double()> stopwatch;  ///< For one launch.
  double share;                       ///< Of the whole problem's work.
};

/// Prepares a part of a problem, which grows with `scale`: 1, 2, 4 and so on. Nothing once it would be the whole.
using PreparePart = std::function<std::optional<TimedPart>(std::int64_t scale)>;

/// A launch cannot be interrupted, so this times growing parts first. Throws `NoTime` if the launches would not fit.
void require_time_for(int launches, const Deadline& deadline, const PreparePart& prepare_part);

}  // namespace samebit
