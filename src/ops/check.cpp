#include "ops/check.hpp"

#include "samebit/error.hpp"
#include "tune/parallel.hpp"

namespace samebit {

void Check::examine(const std::string& schedule, const std::function<std::optional<std::string>()>& find_fault) {
  try {
    if (const std::optional<std::string> fault = find_fault()) failures.push_back({schedule, true, *fault});
  } catch (const Error& error) {
    failures.push_back({schedule, false, error.what()});
  }
}

void Check::examine_schedules(const std::function<void(const std::string&)>& build, Testbed& testbed,
                              const Progress& progress) {
  const std::size_t count = schedules.size();
  std::vector<std::optional<std::string>> errors(count);
  const auto compile = [&](std::size_t index) {
    try {
      build(schedules[index]);
    } catch (const Error& error) {
      errors[index] = error.what();
    }
  };
  compile_in_parallel(count, compile, progress);
  for (std::size_t index = 0; index < count; ++index) {
    if (progress) progress("comparing", index, count);
    const std::string& schedule = schedules[index];
    if (const std::optional<std::string>& error = errors[index]) {
      failures.push_back({schedule, false, *error});
      continue;
    }
    examine(schedule, [&] {
      std::optional<Fault> fault = testbed.fault(schedule);
      if (fault && fault->culprit != schedule) {
        failures.push_back({fault->culprit, true, fault->detail});
        fault = testbed.fault(schedule);
      }
      return fault ? std::optional(fault->detail) : std::nullopt;
    });
  }
}

}  // namespace samebit
