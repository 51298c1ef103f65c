#pragma once

#include "conformance/conformance.hpp"
#include "support/conv_trial.hpp"

namespace samebit::test {

class ConvTest : public DeviceTest {
 protected:
  using Cases = std::vector<ConvCase>;
  enum class Schedules : std::uint8_t {
    by_default,
    tma,        ///< One that loads by TMA, and another from case to case. Hopper must have one.
    each_kind,  ///< Enough to meet each family with each word of its names, such as `split` or `staged`.
    all,
  };

  /// Fails the test unless each case gives the reference's bytes; on the CPU, under every schedule. Elsewhere each case
  /// is a kernel of its own, so only a thorough run takes all of a long list.
  void check(const Cases& cases, Schedules schedules = Schedules::by_default) const;

  /// The bits that the default schedule gives for each case.
  [[nodiscard]] static std::vector<std::vector<std::uint32_t>> results_on(const Device& device, const Cases& cases);

 private:
  [[nodiscard]] Cases affordable(const Cases& cases, Schedules schedules) const;
  [[nodiscard]] std::vector<std::string> names_of(Schedules schedules, const ConvTrial& trial, std::size_t index) const;
};

/// What every device shows in the quick run.
class ConvBasics : public ConvTest {};
/// Each option and layout. The quick run leaves out most emulated GPUs.
class Conv : public ConvTest {};
/// Aligned channels-last tensors, which TMA loads in its im2col mode.
class ConvIm2col : public ConvTest {};
/// About a hundred kernels, which a GPU compiles in the slow run only.
class ConvCandidates : public ConvTest {};

}  // namespace samebit::test
