#include "python/packing.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "contract/packed_panels.hpp"
#include "python/arrays.hpp"
#include "python/bindings.hpp"

namespace nb = nanobind;

// Panels are the same on every device, so Python keeps them in an array of its own and moves that.
namespace samebit::python {
namespace {

constexpr std::string_view op = "PackedWeight";
constexpr std::int64_t rows_at_once = std::int64_t{16} * panel_rows;

Tensor on_host(nb::handle object, std::string_view name) {
  const Array array = array_of(object, op, name);
  if (array.place != Place{}) fail(ErrorKind::bad_input, "{}: {} is on {}, not cpu", op, name, array.place.name());
  return array.tensor;
}

template <class Element>
std::span<Element> elements_of(const Tensor& vector, DType dtype, std::string_view name) {
  if (vector.dtype() != dtype || vector.rank() != 1 || (vector.shape()[0] > 1 && vector.strides()[0] != 1)) {
    fail(ErrorKind::bad_input, "{}: {} must be a contiguous vector of {}", op, name, name_of(dtype));
  }
  return {static_cast<Element*>(vector.data()), static_cast<std::size_t>(vector.shape()[0])};
}

std::int64_t count_words(WeightFormat format, std::int64_t n, std::int64_t k) {
  check_weight_shape(format, n, k);
  return packed_format(format).words(n, k);
}

void write_panels(const WeightBlocks& weights, const Tensor& words) {
  check_blocks(weights);
  panels_in(words, weights.format, weights.n, weights.k);
  auto* to = static_cast<std::uint32_t*>(words.data());
  for (std::int64_t first = 0; first < weights.n; first += rows_at_once)
    to = std::ranges::copy(repack(rows_of(weights, first, rows_at_once)), to).out;
}

void pack_blocks(nb::handle words, std::string_view format, std::int64_t n, std::int64_t k, nb::handle blocks,
                 nb::handle scales) {
  WeightBlocks weights{parse_weight_format(format), n, k,
                       elements_of<const std::byte>(on_host(blocks, "blocks"), DType::i8, "blocks")};
  if (!scales.is_none()) weights.scales = elements_of<const float>(on_host(scales, "scales"), DType::f32, "scales");
  const Tensor to = on_host(words, "words");
  const nb::gil_scoped_release unlocked;
  write_panels(weights, to);
}

void pack_dense(nb::handle words, std::string_view format, nb::handle weight) {
  const Tensor from = on_host(weight, "weight"), to = on_host(words, "words");
  const nb::gil_scoped_release unlocked;
  write_panels(quantize(from, parse_weight_format(format)), to);
}

void unpack(nb::handle out, std::string_view format, std::int64_t n, std::int64_t k, nb::handle words) {
  const WeightFormat parsed = parse_weight_format(format);
  const void* panels = panels_in(on_host(words, "words"), parsed, n, k);
  const std::span values = elements_of<float>(on_host(out, "out"), DType::f32, "out");
  if (std::ssize(values) != n * k) fail(ErrorKind::internal, "{}: out does not hold {} x {} values", op, n, k);
  const nb::gil_scoped_release unlocked;
  const IeeeEnvironment environment;
  for (std::int64_t row = 0; row < n; ++row) {
    const WeightRow weights(parsed, panels, k, row);
    for (std::int64_t col = 0; col < k; ++col) values[row * k + col] = weights.weight(Reals{}, col);
  }
}

}  // namespace

const void* panels_in(const Tensor& words, WeightFormat format, std::int64_t n, std::int64_t k) {
  const std::int64_t wanted = count_words(format, n, k);
  const std::span held = elements_of<const std::uint32_t>(words, DType::i32, "words");
  if (std::ssize(held) != wanted) {
    fail(ErrorKind::bad_input, "{}: {} weights [{}, {}] take {} words, and these are {}", op, name_of(format), n, k,
         wanted, held.size());
  }
  if (std::bit_cast<std::uintptr_t>(words.data()) % 16 != 0) {
    fail(ErrorKind::bad_input, "{}: the words are not aligned to 16 bytes; copy them", op);
  }
  return words.data();
}

void bind_packing(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("packed_words", [](std::string_view format, std::int64_t n, std::int64_t k) {
    return count_words(parse_weight_format(format), n, k);
  });
  module.def("pack_blocks", pack_blocks, any, any, any, any, any, any);
  module.def("pack_dense", pack_dense);
  module.def("unpack", unpack);
}

}  // namespace samebit::python
