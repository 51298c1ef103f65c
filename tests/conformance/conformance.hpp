#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "support/sweep.hpp"
#include "support/vulkan.hpp"

namespace samebit::test {

struct DeviceUnderTest {
  std::string name;
  bool thorough = false;  ///< The slow run: more schedules and larger shapes.
  bool light = false;     ///< Only some of each test's cases, unless the device turns out to be a GPU.
};

inline DeviceUnderTest lightly(const char* name) { return {.name = name, .light = true}; }

/// `sim_sm_90a`: the last part of a test's name, so `--gtest_filter='*/cuda_0'` picks a device.
void PrintTo(const DeviceUnderTest& device, std::ostream* stream);

/// Skips the test if its device is a GPU that is absent. Any message of Vulkan's validation layer fails it.
class DeviceTest : public ::testing::TestWithParam<DeviceUnderTest> {
 protected:
  void SetUp() override;

  [[nodiscard]] const Device& device() const { return *device_; }
  [[nodiscard]] Backend& backend() const;
  [[nodiscard]] bool on_cpu() const { return GetParam().name == "cpu"; }
  [[nodiscard]] bool on_shim() const { return GetParam().name.starts_with("shim:"); }
  [[nodiscard]] bool on_simulator() const { return GetParam().name.starts_with("sim:") || on_shim(); }
  [[nodiscard]] bool on_software_vulkan() const;
  [[nodiscard]] bool on_gpu() const { return !on_cpu() && !emulates_a_gpu(); }
  [[nodiscard]] bool emulates_a_gpu() const { return on_simulator() || on_software_vulkan(); }
  [[nodiscard]] bool light() const { return GetParam().light && !on_gpu(); }
  [[nodiscard]] bool thorough() const { return GetParam().thorough; }

  /// Whether the device's target says that it computes the contract of such operands.
  [[nodiscard]] bool offers(Contract contract, Format operands) const;

  /// Fails the test unless each case gives the expected bytes under each covered schedule. It leaves out those that
  /// name a matrix contract for operands that the device's unit does not take.
  void check(const std::vector<Case>& cases, const Coverage& coverage) const;

 private:
  ValidationWatch watch_;
  std::optional<Device> device_;
};

/// What every device must do.
class Matmul : public DeviceTest {
 protected:
  /// The contracts that the device is expected to offer, its fastest for 16-bit operands first. They flush
  /// subnormals if its own arithmetic does.
  [[nodiscard]] std::vector<std::string> contracts() const;

  /// `base` in bf16 under the matrix contract, and in f32 under `fma`: between them they reach every family.
  [[nodiscard]] std::vector<Case> in_both_units(const Case& base) const;

  /// With one schedule of each family; a few in the slow run.
  void check(const std::vector<Case>& cases) const;
  using DeviceTest::check;
};

struct RowCase;

class RowOps : public DeviceTest {
 protected:
  /// Fails the test unless each case gives the reference's bytes: under every schedule on the CPU and when thorough,
  /// else under the default, or one of each family.
  void check(const std::vector<RowCase>& cases, bool each_family = false) const;
};

template <class T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace samebit::test
