#include "ops/forecast.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "tune/subject.hpp"

namespace samebit {

// Small parts use a device poorly and overstate the whole: a forecast that fits is believed at once, and one that does
// not only from a long run.
void require_time_for(int launches, const Deadline& deadline, const PreparePart& prepare_part) try {
  const double long_run_seconds = std::min(deadline.seconds_left() / 64, 0.02);
  for (std::int64_t scale = 1; !deadline.passed(); scale *= 2) {
    const std::optional<TimedPart> part = prepare_part(scale);
    if (!part) return;
    // The better of two, so that one stall does not call the search off.
    const double first = part->stopwatch();
    const double seconds = std::min(first, part->stopwatch());
    const double forecast = seconds / part->share;
    if (forecast * launches < deadline.seconds_left()) return;
    if (seconds > long_run_seconds) {
      throw NoTime{fmt::format("one launch takes about {:.2g} s, so a search needs a budget of {:.2g} s or more",
                               forecast, forecast * launches)};
    }
  }
} catch (const Error&) {
  return;  // The search will find the schedule's failure again, and report it.
}

}  // namespace samebit
