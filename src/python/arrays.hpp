#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "python/devices.hpp"
#include "samebit/tensor.hpp"

namespace samebit::python {

/// A PyTorch tensor or a NumPy array, seen without a copy. The object must outlive it.
struct Array {
  Tensor tensor;
  Place place;
  bool is_writable = true;
};

/// Throws, naming `op` and the argument, for another kind of object, another type or a device that is not ours.
Array array_of(nanobind::handle object, std::string_view op, std::string_view name);

/// Tells the module PyTorch's types. It reads tensors through their Python attributes, and so suits any build.
void use_torch(nanobind::handle torch);

/// Of PyTorch's, or of a subclass.
bool is_tensor(nanobind::handle object);
std::byte* address_of_tensor(nanobind::handle tensor);

/// Bytes from PyTorch's allocator, beside the tensor `like`. It hands them out again in stream order.
nanobind::object torch_bytes(nanobind::handle like, std::size_t bytes);

}  // namespace samebit::python
