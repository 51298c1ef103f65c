#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tune/progress.hpp"
#include "tune/subject.hpp"

// What `samebit check` does for every op.
namespace samebit {

struct CheckFailure {
  std::string schedule;
  bool wrong_bits = true;  ///< Otherwise it failed to compile or to launch.
  std::string detail;
};

struct Check {
  std::vector<std::string> schedules;     ///< Each was run, and its whole output compared.
  std::int64_t outputs = 0;               ///< Elements in the output.
  std::int64_t reference_outputs = 0;     ///< Those of them also compared with the scalar reference.
  std::vector<std::int64_t> batch_sizes;  ///< The other numbers of rows among which the same rows were run.
  std::string digest;                     ///< Of the output's memory. Equal on all devices for one problem.
  std::vector<CheckFailure> failures;     ///< Empty if all is well.

  /// Records what `find_fault` returns or throws, so that one schedule's failure does not hide the others'.
  void examine(const std::string& schedule, const std::function<std::optional<std::string>()>& find_fault);

  /// Builds all the schedules, in parallel, and has the testbed judge each.
  void examine_schedules(const std::function<void(const std::string&)>& build, Testbed& testbed,
                         const Progress& progress);
};

/// Either side of the numbers of rows at which schedules change.
inline constexpr std::array<std::int64_t, 5> other_batch_sizes{1, 2, 17, 33, 130};

}  // namespace samebit
