#pragma once

#include <set>

#include "conformance/conformance.hpp"
#include "support/conv_trial.hpp"

namespace samebit::test {

class ConvTest : public DeviceTest {
 protected:
  using Cases = std::vector<ConvCase>;
  enum class Schedules : std::uint8_t {
    by_default,
    wgmma,      ///< The first of that family if there is one, and else the first of all.
    each_kind,  ///< Enough to meet each family with each word of its names, such as `split` or `staged`.
    all,
  };

  /// Fails the test unless each case gives the reference's bytes; on the CPU, under every schedule. Elsewhere each case
  /// is a kernel of its own, so only a thorough run takes them all. Returns the directions that a `wgmma` was locked
  /// for.
  std::set<ConvDirection> check(const Cases& cases, Schedules schedules = Schedules::by_default) const;

  /// The bits that the default schedule gives for each case.
  [[nodiscard]] static std::vector<std::vector<std::uint32_t>> results_on(const Device& device, const Cases& cases);

 private:
  [[nodiscard]] Cases affordable(const Cases& cases) const;
  [[nodiscard]] std::vector<std::string> names_of(Schedules schedules, const ConvTrial& trial) const;
};

/// What every device shows in the quick run.
class ConvBasics : public ConvTest {};
/// Each option and layout. The quick run leaves out most emulated GPUs.
class Conv : public ConvTest {};

}  // namespace samebit::test
