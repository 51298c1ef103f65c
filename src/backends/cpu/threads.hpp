#pragma once

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>

#include "base/number.hpp"

namespace samebit::cpu {

inline constexpr int max_threads = 1024;

/// `SAMEBIT_THREADS`, else the processors that the affinity mask and the control group's quota allow.
int count_threads();

/// The processors' worth of time that a control group and its ancestors allow, rounded up; nothing if unlimited.
/// `membership` is a file such as /proc/self/cgroup, and `mount` a folder such as /sys/fs/cgroup.
std::optional<int> cgroup_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

/// Calls `work` on this thread and up to `threads - 1` others at once, and returns when all calls have. The others may
/// come late or not at all, so any one call must be able to do the whole job. An exception is passed on to the caller.
void run_on_threads(int threads, const std::function<void()>& work);

/// Calls `task(index)` once for each index below `count`, on up to `threads` threads, each of which takes the next that
/// is free. The tasks run in the default floating-point environment.
template <class Task>
void for_each_task(int threads, std::int64_t count, const Task& task) {
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    const IeeeEnvironment environment;
    for (std::int64_t index = next++; index < count; index = next++) task(index);
  };
  run_on_threads(static_cast<int>(std::min<std::int64_t>(threads, count)), std::cref(work));
}

}  // namespace samebit::cpu
