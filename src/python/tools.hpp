#pragma once

#include <nanobind/nanobind.h>

// The submodule `tools`. Its types are in python/samebit/_native_tools.pyi.
namespace samebit::python {

void bind_store(nanobind::module_& tools);
void bind_traces(nanobind::module_& tools);
void bind_tuning(nanobind::module_& tools);
void bind_variants(nanobind::module_& tools);

inline void bind_tools(nanobind::module_& parent) {
  nanobind::module_ tools = parent.def_submodule("tools");
  bind_store(tools);
  bind_traces(tools);
  bind_tuning(tools);
  bind_variants(tools);
}

}  // namespace samebit::python
