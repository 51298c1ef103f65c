#pragma once

#include <string>

#include "samebit/device.hpp"

// The devices that Python's calls run on. Every function here needs the GIL, which guards their state.
namespace samebit::python {

/// Where an array's memory is.
struct Place {
  static constexpr int host = -1;
  int gpu = host;  ///< A CUDA device's index.

  bool operator==(const Place&) const = default;
  [[nodiscard]] std::string name() const;
};

/// With the options that were last set.
Device device_at(Place place);
/// PyTorch's, for this thread.
Stream current_stream(Place place);

const DeviceOptions& device_options();
/// Throws, and changes nothing, if they are invalid.
void set_device_options(const DeviceOptions& options);
/// `cpu`, or a simulator.
void run_host_tensors_on(const std::string& name);

/// A new winner may want another workspace.
void forget_workspace_sizes();

}  // namespace samebit::python
