#include "python/call.hpp"

#include <bit>
#include <unordered_map>

#include "base/error.hpp"
#include "ops/routes.hpp"

namespace nb = nanobind;

namespace samebit::python {
namespace {

constexpr std::size_t most_workspace_sizes = 16384;

struct WorkspaceSize {
  std::size_t bytes = 0;
  bool is_settled = false;
};

/// The GIL guards it.
std::unordered_map<std::uint64_t, WorkspaceSize>& workspace_sizes() {
  static std::unordered_map<std::uint64_t, WorkspaceSize> sizes;
  return sizes;
}

std::size_t workspace_size(std::uint64_t key, const std::function<std::size_t()>& ask) {
  auto& sizes = workspace_sizes();
  const auto found = sizes.find(key);
  const bool is_known = found != sizes.end();
  if (is_known && found->second.is_settled) return found->second.bytes;
  std::size_t bytes = 0;
  {
    const nb::gil_scoped_release unlocked;
    bytes = ask();
  }
  if (sizes.size() >= most_workspace_sizes) sizes.clear();
  // The first call may tune, so the second asks again.
  sizes[key] = {bytes, is_known};
  return bytes;
}

}  // namespace

void forget_workspace_sizes() { workspace_sizes().clear(); }

Call::Call(std::string_view op, nb::handle out, std::string_view out_name)
    : op_(op),
      out_name_(out_name),
      out_object_(out),
      out_(array_of(out, op, out_name)),
      device_(device_at(out_.place)),
      stream_(current_stream(out_.place)),
      layout_hash_(std::hash<std::string_view>()(op)) {
  note(out_name, out_, /*is_written=*/true);
}

std::optional<Tensor> Call::input_if_any(std::string_view name, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(input(name, object));
}

Tensor Call::take(std::string_view name, nb::handle object, bool is_written) {
  const Array array = array_of(object, op_, name);
  if (array.place != out_.place) {
    fail(ErrorKind::bad_input, "{}: {} is on {} and {} is on {}; put all on one device", op_, name, array.place.name(),
         out_name_, out_.place.name());
  }
  note(name, array, is_written);
  return array.tensor;
}

void Call::note(std::string_view name, const Array& array, bool is_written) {
  if (is_written && !array.is_writable) fail(ErrorKind::bad_input, "{}: {} is read-only", op_, name);
  const Tensor& tensor = array.tensor;
  layout_hash_ = mixed(layout_hash_, tensor.dtype(), std::bit_cast<std::uintptr_t>(tensor.data()) % 16);
  for (int axis = 0; axis < tensor.rank(); ++axis)
    layout_hash_ = mixed(layout_hash_, tensor.shape()[axis], tensor.strides()[axis]);
}

std::span<std::byte> Call::workspace(std::uint64_t key, const std::function<std::size_t()>& ask) {
  const std::size_t bytes = workspace_size(mixed(key, out_.place.gpu), ask);
  if (bytes == 0) return {};
  if (out_.place.gpu == Place::host) {
    host_workspace_.resize(bytes);
    return host_workspace_;
  }
  gpu_workspace_ = torch_bytes(out_object_, bytes);
  return {address_of_tensor(gpu_workspace_), bytes};
}

}  // namespace samebit::python
