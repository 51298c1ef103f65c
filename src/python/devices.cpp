#include "python/devices.hpp"

#include <nanobind/nanobind.h>

#include <bit>
#include <cstdint>
#include <map>

#include "base/error.hpp"
#include "ops/context.hpp"

namespace nb = nanobind;

namespace samebit::python {
namespace {

struct Opened {
  DeviceOptions options;
  std::string host = "cpu";
  std::map<int, Device> devices;
};

Opened& opened() {
  static Opened all;
  return all;
}

/// Since these options were last in force, a search under others may have stored new winners.
Device with_fresh_routes(const std::string& name, const DeviceOptions& options) {
  const Device device(name, options);
  context_of(device).router().forget();
  return device;
}

void reopen(const std::string& host, const DeviceOptions& options) {
  const Device device = with_fresh_routes(host, options);
  opened() = {options, host, {{Place::host, device}}};
  forget_workspace_sizes();
}

}  // namespace

std::string Place::name() const { return gpu == host ? "cpu" : fmt::format("cuda:{}", gpu); }

Device device_at(Place place) {
  Opened& all = opened();
  if (const auto found = all.devices.find(place.gpu); found != all.devices.end()) return found->second;
  const Device device = with_fresh_routes(place.gpu == Place::host ? all.host : place.name(), all.options);
  all.devices.emplace(place.gpu, device);
  return device;
}

Stream current_stream(Place place) {
  if (place.gpu == Place::host) return nullptr;
  // Not a static initialiser: importing may release the GIL, and another thread would then wait for it with the GIL.
  static nb::handle raw_stream;
  if (!raw_stream) raw_stream = nb::getattr(nb::module_::import_("torch._C"), "_cuda_getCurrentRawStream").release();
  return std::bit_cast<Stream>(nb::cast<std::uintptr_t>(raw_stream(place.gpu)));
}

const DeviceOptions& device_options() { return opened().options; }

void set_device_options(const DeviceOptions& options) { reopen(opened().host, options); }

void run_host_tensors_on(const std::string& name) {
  if (name != "cpu" && !name.starts_with("sim:")) {
    fail(ErrorKind::bad_input, "{} cannot run tensors in host memory; use cpu or sim:TARGET", name);
  }
  reopen(name, opened().options);
}

}  // namespace samebit::python
