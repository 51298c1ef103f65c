#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <functional>
#include <thread>

namespace samebit {

using Run = std::function<void()>;
inline constexpr int samples = 9;
inline constexpr double sample_seconds = 0.1;

// Workers spin after a call, which would slow whoever runs next.
inline void wait_until_workers_sleep() {
  for (int attempt = 0; attempt < 100; ++attempt) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (std::clock() - before < CLOCKS_PER_SEC / 1000) return;
  }
}

inline double seconds_per_call(const Run& run) {
  wait_until_workers_sleep();
  run();
  const auto start = std::chrono::steady_clock::now();
  for (int calls = 1;; ++calls) {
    run();
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (seconds >= sample_seconds) return seconds / calls;
  }
}

/// The median seconds of each, from interleaved samples in alternating order.
inline std::array<double, 2> race(const std::array<Run, 2>& runs) {
  std::array<std::array<double, samples>, 2> seconds{};
  for (int sample = 0; sample < samples; ++sample) {
    for (const int side : {sample % 2, 1 - sample % 2}) seconds[side][sample] = seconds_per_call(runs[side]);
  }
  for (auto& side : seconds) std::sort(side.begin(), side.end());
  return {seconds[0][samples / 2], seconds[1][samples / 2]};
}

}  // namespace samebit
