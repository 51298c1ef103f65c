#include "python/arrays.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/error.hpp"
#include "base/number.hpp"

namespace nb = nanobind;

namespace samebit::python {
namespace {

/// By DType. PyTorch and NumPy agree on them.
constexpr std::array<std::string_view, 6> dtype_names{"float32", "float16", "bfloat16", "int32", "int64", "int8"};

/// Never released, since the interpreter may be gone by then.
struct Torch {
  nb::handle tensor, uint8;
  std::array<nb::handle, dtype_names.size()> dtypes;
  nb::handle data_ptr, dtype, shape, stride, get_device, is_cuda, is_cpu, is_neg;
};

Torch& torch_names() {
  static Torch names;
  return names;
}

struct Subject {
  std::string_view op, name;

  template <class... Args>
  [[noreturn]] void refuse(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) const {
    fail(kind, "{}: {} {}", op, name, fmt::format(format, std::forward<Args>(args)...));
  }
  [[noreturn]] void refuse_type(nb::handle dtype) const {
    refuse(ErrorKind::unsupported, "is {}; use float32, float16 or bfloat16, and for indices int32 or int64",
           nb::str(dtype).c_str());
  }
};

struct Extents {
  Extents(const nb::object& tuple, const Subject& subject) : rank(static_cast<std::size_t>(PyTuple_Size(tuple.ptr()))) {
    if (rank > values.size()) subject.refuse(ErrorKind::bad_input, "has {} axes; the most is {}", rank, values.size());
    for (std::size_t axis = 0; axis < rank; ++axis)
      values.at(axis) = nb::cast<std::int64_t>(nb::handle(PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(axis))));
  }
  [[nodiscard]] Tensor::Dims dims() const { return Tensor::Dims(values).first(rank); }

  std::size_t rank;
  std::array<std::int64_t, Tensor::max_rank> values{};
};

std::byte* address_in(nb::handle integer) { return std::bit_cast<std::byte*>(nb::cast<std::uintptr_t>(integer)); }

Array from_torch(nb::handle object, const Subject& subject) {
  const Torch& torch = torch_names();
  const auto is_true = [](const nb::object& value) { return value.ptr() == Py_True; };
  Place place;
  if (is_true(nb::getattr(object, torch.is_cuda))) {
    place.gpu = nb::cast<int>(object.attr(torch.get_device)());
  } else if (!is_true(nb::getattr(object, torch.is_cpu))) {
    subject.refuse(ErrorKind::unsupported, "is on {}; use cpu or cuda", nb::str(nb::getattr(object, "device")).c_str());
  }
  const nb::object dtype = nb::getattr(object, torch.dtype);
  const auto* const known = std::ranges::find(torch.dtypes, dtype.ptr(), [](nb::handle each) { return each.ptr(); });
  if (known == torch.dtypes.end()) subject.refuse_type(dtype);
  if (is_true(object.attr(torch.is_neg)())) {
    subject.refuse(ErrorKind::unsupported, "is a lazily negated view; call resolve_neg() on it");
  }
  const Extents shape(nb::getattr(object, torch.shape), subject);
  const Extents strides(object.attr(torch.stride)(), subject);
  return {{address_of_tensor(object), static_cast<DType>(known - torch.dtypes.begin()), shape.dims(), strides.dims()},
          place};
}

// The buffer protocol and DLPack would both refuse ml_dtypes' bfloat16.
Array from_numpy(nb::handle object, const Subject& subject) {
  const nb::object interface = nb::getattr(object, "__array_interface__", nb::none());
  if (interface.is_none() || !nb::hasattr(object, "strides")) {
    subject.refuse(ErrorKind::bad_input, "is a {}; pass a PyTorch tensor or a NumPy array",
                   nb::inst_name(object).c_str());
  }
  const nb::object dtype = nb::getattr(object, "dtype");
  const auto* const known = std::ranges::find(dtype_names, std::string_view(nb::str(dtype).c_str()));
  if (known == dtype_names.end()) subject.refuse_type(dtype);
  const auto type = static_cast<DType>(known - dtype_names.begin());
  const Extents shape(nb::getattr(object, "shape"), subject);
  Extents strides(nb::getattr(object, "strides"), subject);
  for (std::int64_t& stride : strides.values) {
    if (stride % size_of(type) != 0) subject.refuse(ErrorKind::bad_input, "has strides that split its elements");
    stride /= size_of(type);
  }
  const nb::object data = interface["data"];
  return {{address_in(data[0]), type, shape.dims(), strides.dims()}, {}, !nb::cast<bool>(data[1])};
}

}  // namespace

bool is_tensor(nb::handle object) {
  const nb::handle tensor = torch_names().tensor;
  // NOLINTNEXTLINE(*-reinterpret-cast): Python's own way to name a type.
  return tensor && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor.ptr())) != 0;
}

std::byte* address_of_tensor(nb::handle tensor) { return address_in(tensor.attr(torch_names().data_ptr)()); }

Array array_of(nb::handle object, std::string_view op, std::string_view name) {
  return is_tensor(object) ? from_torch(object, {op, name}) : from_numpy(object, {op, name});
}

void use_torch(nb::handle torch) {
  const auto member = [&](const char* name) { return nb::getattr(torch, name).release(); };
  const auto interned = [](const char* name) { return nb::handle(PyUnicode_InternFromString(name)); };
  Torch& names = torch_names();
  names = {.tensor = member("Tensor"),
           .uint8 = member("uint8"),
           .data_ptr = interned("data_ptr"),
           .dtype = interned("dtype"),
           .shape = interned("shape"),
           .stride = interned("stride"),
           .get_device = interned("get_device"),
           .is_cuda = interned("is_cuda"),
           .is_cpu = interned("is_cpu"),
           .is_neg = interned("is_neg")};
  std::ranges::transform(dtype_names, names.dtypes.begin(), [&](std::string_view name) { return member(name.data()); });
}

nb::object torch_bytes(nb::handle like, std::size_t bytes) {
  return like.attr("new_empty")(bytes, nb::arg("dtype") = torch_names().uint8);
}

}  // namespace samebit::python
