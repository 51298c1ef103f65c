#pragma once

#include "conformance/conformance.hpp"
#include "support/attention_trial.hpp"

namespace samebit::test {

class AttentionTest : public DeviceTest {
 protected:
  using Cases = std::vector<AttentionCase>;
  enum class Schedules : std::uint8_t { by_default, each_kind, all };

  [[nodiscard]] bool at_full_size() const { return !emulates_a_gpu(); }

  /// Fails the test unless each case gives the reference's bytes. The CPU runs every schedule, and the slow run more
  /// than is asked for. A light device runs the last case alone, as most are kernels of their own.
  void check(const Cases& cases, Schedules schedules = Schedules::by_default) const;

  /// What the default schedule gives for each case.
  [[nodiscard]] std::vector<QueryBits> results_of(const Cases& cases) const;
};

/// What users of other libraries have reported, on every device.
class AttentionFaults : public AttentionTest {};
/// Each option and layout. The quick run leaves out most emulated GPUs.
class Attention : public AttentionTest {};

class AppendKv : public AttentionTest {
 protected:
  /// Fails the test unless appending each case's last tokens gives the reference's caches, and with sound integers the
  /// case's own.
  void check(const Cases& cases) const;
};

}  // namespace samebit::test
