#pragma once

#include <string>
#include <vector>

#include "arena.hpp"

namespace samebit::bench {

struct Timing {
  std::string schedule;
  double seconds = 0;  ///< The median for one launch.
};

struct CellResult {
  Cell cell;
  double peer_seconds = 0;
  Timing untuned;
  Timing best;                ///< The tuner's pick, or the fastest of a sweep.
  std::vector<Timing> swept;  ///< Fastest first.
  bool cublas_has_our_bits = false;
  std::vector<std::string> faults;  ///< Wrong outputs, and schedules that did not run.
};

/// Which schedules take part beside the default.
struct Selection {
  bool all_candidates = false;
  std::vector<std::string> named;  ///< In the cells that they can run.
};

/// Compiles on all cores ahead of the timings. Failures are left to show again when the schedule is used.
void compile_ahead(Arena& arena, const std::vector<Cell>& cells, const Selection& selection);

/// The cell's peer against our default and our tuned schedule. A budget of 0 skips tuning.
CellResult contest(Arena& arena, const Cell& cell, double budget_seconds);

/// The cell's peer against the selected schedules, in a few short samples.
CellResult sweep(Arena& arena, const Cell& cell, const Selection& selection);

}  // namespace samebit::bench
