#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/give_up.hpp"
#include "device/identity.hpp"
#include "samebit/device.hpp"
#include "samebit/error.hpp"
#include "tune/roofline.hpp"

namespace samebit {

/// A device's schedules of one op, precompiled or generated. Dispatch, probes, tuning and checking see nothing else of
/// the device.
template <class OpProblem, class OpCall>
class Kernels {
 public:
  using Problem = OpProblem;
  using Call = OpCall;
  /// Enqueues a call whose output is not empty. Safe from many threads.
  using Kernel = std::function<void(const Call& call, void* workspace, Stream stream)>;

  virtual ~Kernels() = default;

  /// Most promising first. The first is the default, and needs no workspace.
  [[nodiscard]] virtual std::vector<std::string> schedules(const Problem& problem) const = 0;
  [[nodiscard]] virtual std::string default_schedule(const Problem& problem) const = 0;
  /// What an untuned call prefers if its workspace is large enough.
  [[nodiscard]] virtual std::string default_with_workspace(const Problem& problem) const {
    return default_schedule(problem);
  }
  /// Why the schedule cannot run the problem; empty if it can.
  [[nodiscard]] virtual std::string refusal(const Problem& problem, std::string_view schedule) const = 0;
  [[nodiscard]] virtual std::size_t workspace_bytes(const Problem& problem, std::string_view schedule) const = 0;
  [[nodiscard]] std::size_t largest_workspace(const Problem& problem, std::span<const std::string> schedules) const {
    std::size_t bytes = 0;
    for (const std::string& schedule : schedules) bytes = std::max(bytes, workspace_bytes(problem, schedule));
    return bytes;
  }

  // For the rest, the schedule must not be refused.

  [[nodiscard]] virtual Work work(const Problem& problem, std::string_view schedule) const = 0;
  /// Changes when the schedule's code does. It compiles nothing.
  [[nodiscard]] virtual std::string source_hash(const Problem& problem, const std::string& schedule) = 0;
  /// Verifies and compiles on first use, or throws. Calls from several threads compile in parallel.
  virtual Kernel load(const Problem& problem, const std::string& schedule, const GiveUp& give_up = {}) = 0;
  /// Loads what `toolchain` made of the schedule, and never compiles. Throws if the store lacks it.
  virtual Kernel load_stored(const Problem& problem, const std::string& schedule, const std::string& /*toolchain*/) {
    return load(problem, schedule);
  }
  /// Of what `load` gives. Unless it is to `build`, it compiles nothing, and what needs a compiler is left empty.
  [[nodiscard]] virtual Identity identity(const Problem& /*problem*/, const std::string& schedule, bool /*build*/) {
    throw Error(ErrorKind::unsupported, "schedule '" + schedule + "' has no identity");
  }
};

}  // namespace samebit
