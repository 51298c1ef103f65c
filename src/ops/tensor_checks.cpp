#include "ops/tensor_checks.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "contract/matmul.hpp"
#include "device/backend.hpp"
#include "device/signature.hpp"
#include "io/host_tensor.hpp"

namespace samebit {

void TensorChecks::sound(std::string_view name, const Tensor& tensor) const {
  if (tensor.dtype() > DType::i8) {
    fail(ErrorKind::bad_input, "{}: the type of {} is {}, which is no value of DType", op, name,
         static_cast<int>(tensor.dtype()));
  }
  if (std::ranges::any_of(tensor.shape(), [](std::int64_t extent) { return extent > max_extent; })) {
    fail(ErrorKind::bad_input, "{}: {} is {}, and no axis may be longer than {}; split the call", op, name,
         shape_text(tensor.shape()), max_extent);
  }
  if (!is_addressable(tensor)) {
    fail(ErrorKind::bad_input, "{}: {} is {} with strides {}, which reach beyond any memory; strides count elements",
         op, name, shape_text(tensor.shape()), shape_text(tensor.strides()));
  }
  if (!is_empty(tensor) && (reinterpret_cast<std::uintptr_t>(tensor.data()) & (size_of(tensor.dtype()) - 1)) != 0) {
    fail(ErrorKind::bad_input, "{}: {} is {} at address {}, which is not a multiple of {} bytes", op, name,
         name_of(tensor.dtype()), tensor.data(), size_of(tensor.dtype()));
  }
}

void TensorChecks::aligned_workspace(std::span<const std::byte> workspace) const {
  constexpr std::size_t alignment = 16;
  const void* address = workspace.data();
  if (!workspace.empty() && (address == nullptr || reinterpret_cast<std::uintptr_t>(address) % alignment != 0)) {
    fail(ErrorKind::bad_input, "{}: the workspace is at address {}; it must be a non-null multiple of {} bytes", op,
         address, alignment);
  }
}

void TensorChecks::present(std::string_view name, const Tensor& tensor, std::span<const std::byte> workspace) const {
  if (tensor.data() == nullptr && !is_empty(tensor)) {
    fail(ErrorKind::bad_input, "{}: {} is {}, and its data is null", op, name, shape_text(tensor.shape()));
  }
  if (!workspace.empty())
    no_overlap(overlap(tensor, workspace), "the workspace", name, "give the workspace memory of its own");
}

void TensorChecks::writable(std::string_view name, const Tensor& tensor) const {
  no_overlap(self_overlap(tensor), name, "itself", "use strides that give each element an address of its own");
}

void TensorChecks::no_overlap(Overlap found, std::string_view written, std::string_view other,
                              std::string_view remedy) const {
  if (found == Overlap::no) return;
  fail(ErrorKind::bad_input, "{}: {} {} {}; {}", op, written,
       found == Overlap::yes ? "overlaps" : "has strides too tangled to prove that it does not overlap", other, remedy);
}

void check_apart(std::string_view op, std::span<const NamedArgument> tensors, std::size_t inputs,
                 std::span<const std::byte> workspace, std::string_view remedy) {
  const TensorChecks checks{op};
  checks.aligned_workspace(workspace);
  std::array<ByteRange, max_tensors> spans;
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    const auto& [name, tensor] = tensors[id];
    if (tensor == nullptr) continue;
    checks.present(name, *tensor, workspace);
    spans.at(id) = span_of(*tensor);
    if (id < inputs) continue;
    checks.writable(name, *tensor);
    for (std::size_t before = 0; before < id; ++before) {
      if (spans.at(id).meets(spans.at(before)))
        checks.no_overlap(overlap(*tensor, *tensors[before].tensor), name, tensors[before].name, remedy);
    }
  }
}

bool is_on_host(Backend& backend, const void* address, Stream stream) try {
  return address != nullptr && backend.locate({&address, 1}, stream) != 0;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::bad_input) throw;
  return false;
}

bool lies_in_place(const Tensor& input, const Tensor& out) {
  bool same = input.data() == out.data() && size_of(input.dtype()) == size_of(out.dtype());
  for (int from_last = 0; same && from_last < out.rank(); ++from_last) {
    same = broadcast_stride(input, from_last) == broadcast_stride(out, from_last);
  }
  return same;
}

}  // namespace samebit
