#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/backend.hpp"
#include "samebit/tensor.hpp"

namespace samebit {

/// A private stand-in for a caller's output, with its strides and alignment, between guard bands.
class VariantOutput {
 public:
  /// `like` has at least one element.
  VariantOutput(Backend& backend, const Tensor& like, bool on_host);

  /// On the device and the host together.
  static double bytes_for(const Tensor& like);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] const std::shared_ptr<std::byte>& memory() const { return memory_; }

  /// Says what is wrong with what `write` leaves in the tensor; empty if nothing is. `write` is called more than once,
  /// and must finish its work. The first that passes is what later ones must equal.
  std::string fault(const std::function<void()>& write);

 private:
  struct Extent {
    std::int64_t first;  ///< The lowest element's distance from the tensor's data, in elements: 0 or less.
    std::int64_t count;  ///< From the lowest element to the highest.
  };

  static Extent extent_of(const Tensor& tensor);
  void mark_elements(int axis, std::int64_t slot);
  [[nodiscard]] std::string difference(std::byte poison, bool sets_reference) const;

  Backend& backend_;
  std::size_t element_bytes_;
  std::size_t origin_;  ///< The slot of the tensor's data. A slot is room for one element, in a guard band or not.
  std::vector<bool> is_element_;
  std::shared_ptr<std::byte> memory_;
  Tensor tensor_;
  std::vector<std::byte> seen_;
  std::vector<std::byte> reference_;
  bool has_reference_ = false;
};

}  // namespace samebit
