#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "ops/policy.hpp"
#include "python/devices.hpp"
#include "python/tools.hpp"

namespace samebit::python {
namespace {

namespace nb = nanobind;

/// By `Mode`.
constexpr std::array<std::string_view, 3> mode_names{"off", "first_use", "frozen"};

Mode mode_named(std::string_view name) {
  const auto* found = std::ranges::find(mode_names, name);
  if (found == mode_names.end())
    fail(ErrorKind::bad_input, "configure: mode is '{}'; use 'off', 'first_use' or 'frozen'", name);
  return static_cast<Mode>(found - mode_names.begin());
}

}  // namespace

// Setting None leaves a choice to the environment, and reading gives what calls would get.
void bind_store(nb::module_& tools) {
  nb::class_<DeviceOptions>(tools, "Options")
      .def(
          "set_store",
          [](DeviceOptions& options, const std::optional<std::filesystem::path>& folder) {
            options.store = folder.value_or("").string();
          },
          nb::arg().none())
      .def(
          "set_mode",
          [](DeviceOptions& options, const std::optional<std::string>& name) {
            options.mode = name ? std::optional(mode_named(*name)) : std::nullopt;
          },
          nb::arg().none())
      .def(
          "set_contracts",
          [](DeviceOptions& options, const std::optional<std::string>& policy) {
            options.contracts = policy ? ContractPolicy(*policy).text() : "";
          },
          nb::arg().none())
      .def(
          "set_first_use_budget",
          [](DeviceOptions& options, std::optional<double> seconds) {
            options.first_use.budget_seconds = seconds.value_or(TuneOptions().budget_seconds);
          },
          nb::arg().none())
      .def_prop_ro("store",
                   [](const DeviceOptions& options) {
                     const std::filesystem::path folder =
                         options.store.empty() ? cache_folder() : std::filesystem::path(options.store);
                     return folder.empty() ? std::nullopt : std::optional(folder);
                   })
      .def_prop_ro("mode",
                   [](const DeviceOptions& options) {
                     return std::string(mode_names.at(static_cast<std::size_t>(policy_of(options).mode)));
                   })
      .def_prop_ro("contracts", [](const DeviceOptions& options) { return policy_of(options).contracts.text(); })
      .def_prop_ro("first_use_budget", [](const DeviceOptions& options) { return options.first_use.budget_seconds; });
  tools.def("options", []() -> DeviceOptions { return device_options(); });
  tools.def("set_options", [](const DeviceOptions& options) { set_device_options(options); });
}

}  // namespace samebit::python
