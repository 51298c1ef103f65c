#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "device/backend.hpp"
#include "samebit/tensor.hpp"
#include "tune/subject.hpp"

// What the ops' judges share.
namespace samebit {

/// `count` indices below `extent`, but two at least: the first, the last, and one from each equal part between.
std::vector<std::int64_t> spread(std::int64_t extent, std::int64_t count);

/// The elements of an output's memory that are not poison.
std::int64_t count_written(std::span<const std::byte> memory, DType dtype);

std::vector<std::byte> download(Backend& backend, std::span<const std::byte> memory);

/// Random bits that depend on nothing but the arguments.
std::uint32_t noise_at(int tensor, std::int64_t row, std::int64_t col);
/// From 0 up to 1.
inline float share_of(std::uint32_t noise) { return static_cast<float>(noise >> 8U) * 0x1p-24F; }

/// The first fault that `find_fault` finds with a trial's judge. A trial is named for its inputs, unless they are the
/// ordinary ones. A schedule that fails one trial is no baseline for any.
template <class Judge, class FindFault>
std::optional<Fault> fault_in_trials(const std::string& schedule,
                                     std::initializer_list<std::pair<const char*, Judge*>> trials,
                                     const FindFault& find_fault) {
  const auto forget_baselines = [&] {
    for (const auto& trial : trials) trial.second->forget_baseline();
  };
  const bool sets_baselines = trials.end()[-1].second->baseline().empty();
  if (sets_baselines) forget_baselines();
  for (const auto& [inputs, judge] : trials) {
    std::optional<Fault> fault = find_fault(*judge);
    if (!fault) continue;
    if (sets_baselines || fault->culprit != schedule) forget_baselines();
    if (*inputs != '\0') fault->detail = "on " + std::string(inputs) + " inputs, " + fault->detail;
    return fault;
  }
  return std::nullopt;
}

}  // namespace samebit
