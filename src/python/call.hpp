#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "python/arrays.hpp"

namespace samebit::python {

/// One call from Python: its arrays, which must all lie in one place, and the workspace that it is lent.
class Call {
 public:
  /// It runs where `out` is, on the current stream.
  Call(std::string_view op, nanobind::handle out, std::string_view out_name = "out");

  [[nodiscard]] const Tensor& out() const { return out_.tensor; }
  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] Stream stream() const { return stream_; }

  Tensor input(std::string_view name, nanobind::handle object) { return take(name, object, /*is_written=*/false); }
  Tensor output(std::string_view name, nanobind::handle object) { return take(name, object, /*is_written=*/true); }
  std::optional<Tensor> input_if_any(std::string_view name, nanobind::handle object);

  /// Of the op, and of the types, shapes, strides and alignments of the arrays so far.
  [[nodiscard]] std::uint64_t layout_hash() const { return layout_hash_; }
  /// The CPU's kernels have scratch of their own.
  [[nodiscard]] bool takes_workspace() const { return device_.name() != "cpu"; }
  /// As many bytes as `ask` says, until this object goes. Asking is slow, so answers are remembered by `key`. Two calls
  /// that share a key by accident cost only speed.
  std::span<std::byte> workspace(std::uint64_t key, const std::function<std::size_t()>& ask);

 private:
  Tensor take(std::string_view name, nanobind::handle object, bool is_written);
  void note(std::string_view name, const Array& array, bool is_written);

  std::string_view op_, out_name_;
  nanobind::handle out_object_;
  Array out_;
  Device device_;
  Stream stream_;
  std::uint64_t layout_hash_;
  nanobind::object gpu_workspace_;
  std::vector<std::byte> host_workspace_;
};

}  // namespace samebit::python
