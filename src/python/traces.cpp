#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "cli/trace_json.hpp"
#include "cli/trace_text.hpp"
#include "ops/context.hpp"
#include "python/devices.hpp"
#include "python/tools.hpp"

namespace samebit::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;

/// What the command prints with `--json`, and without.
using TraceAnswer = std::pair<std::string, std::string>;

TraceAnswer replay_file(const fs::path& path, const std::string& device_name, std::int64_t rows, std::uint64_t seed) {
  // A replay's dense tensors and sampled rows make classes that no store is meant to hold, or to gain.
  DeviceOptions options = device_options();
  options.mode = Mode::off;

  const nb::gil_scoped_release unlocked;
  TraceReader trace(map_file(path));
  if (trace.level() != TraceLevel::tensors) {
    fail_in(path,
            "the trace holds {} and no tensors, so nothing can be recomputed; record it with level=\"tensors\", or "
            "compare it with another by samebit.diff",
            name_of(trace.level()));
  }
  const Device device(device_name, options);
  const auto check_signals = [](const TracedCall& /*call*/) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  const ReplayReport report = replay_trace(trace, context_of(device), {rows, seed, check_signals});
  return {cli::json_text(report, trace, device.name()), cli::replay_text(report, device.name())};
}

TraceAnswer diff_files(const fs::path& first_path, const fs::path& second_path, bool any_order) {
  const nb::gil_scoped_release unlocked;
  TraceReader first(map_file(first_path)), second(map_file(second_path));
  const DiffReport report = diff_traces(first, second, any_order);
  return {cli::json_text(report, first, second), cli::diff_text(report)};
}

}  // namespace

void bind_traces(nb::module_& tools) {
  nb::class_<Recorder>(tools, "Recorder")
      .def("__init__",
           [](Recorder* self, const fs::path& path, const std::string& level) {
             new (self) Recorder(path.string(), {.level = parse_trace_level(level)});
           })
      .def("finish", &Recorder::finish, nb::call_guard<nb::gil_scoped_release>());
  tools.def("replay", replay_file);
  tools.def("diff", diff_files);
}

}  // namespace samebit::python
