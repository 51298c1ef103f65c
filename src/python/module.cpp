#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <array>
#include <exception>

#include "python/arrays.hpp"
#include "python/bindings.hpp"
#include "python/devices.hpp"
#include "python/tools.hpp"
#include "samebit/error.hpp"

namespace nb = nanobind;

namespace samebit::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    constexpr std::array classes{"BadInput", "Unsupported", "DeviceError", "Error"};
    const nb::object type =
        nb::getattr(nb::module_::import_("samebit._errors"), classes.at(static_cast<std::size_t>(error.kind())));
    // A message may quote a file's bytes.
    const std::string_view text = error.what();
    const auto message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

void bind(nb::module_& module) {
  // Devices last as long as the process, on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = SAMEBIT_VERSION;
  module.def("use_torch", use_torch);
  module.def("run_host_tensors_on", run_host_tensors_on);
  bind_ops(module);
  bind_eager(module);
  bind_packing(module);
  bind_tools(module);
}

}  // namespace
}  // namespace samebit::python

// NOLINTNEXTLINE: the macro's own code.
NB_MODULE(_native, module) { samebit::python::bind(module); }
