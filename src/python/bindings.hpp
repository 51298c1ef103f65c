#pragma once

#include <nanobind/nanobind.h>

// Each adds one part of the module `samebit._native`, which python/samebit wraps.
namespace samebit::python {

void bind_ops(nanobind::module_& module);
void bind_eager(nanobind::module_& module);
void bind_packing(nanobind::module_& module);

}  // namespace samebit::python
