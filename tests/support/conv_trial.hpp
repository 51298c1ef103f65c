#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "contract/conv.hpp"
#include "device/backend.hpp"
#include "support/guarded_tensor.hpp"
#include "support/values.hpp"

namespace samebit::test {

/// How x, the weight or y lies in memory.
struct ConvPlacement {
  bool channels_last = true;
  Placement stored;      ///< Its matrices are [W, C] if channels are last, and else [H, W].
  ConvExtents margin{};  ///< It is a slice of a tensor that is larger by so much.
};

/// One convolution to test. By default it is bf16, channels-last and under the device's default contract.
struct ConvCase {
  ConvShape shape;
  ConvDirection direction = ConvDirection::forward;
  ByConvTensor<ConvPlacement> placements;
  std::optional<Placement> bias;  ///< The gradients are given it too, and must ignore it.
  std::string contract;
  Compute compute = Compute::as_stored;
  int k_pieces = 0;
  bool workspace = true;
  Values values = Values::ordinary;
  /// Changes an input's values, which it sees densely and in the order of the API's axes.
  std::function<void(ConvTensor, GuardedTensor&)> alter;

  /// The same with all three tensors dense, and of one type and order.
  [[nodiscard]] ConvCase as(DType dtype, bool channels_last) const;
  /// The two inputs, in the order that the call takes them.
  [[nodiscard]] std::array<ConvTensor, 2> inputs() const;
};

/// A case's tensors on the host. An element's value depends on its indices alone, so on neither layout nor batch.
struct ConvTrial {
  ConvTrial(const Device& on, ConvCase from);

  /// Replaces the result's poison by the reference's bits.
  void compute_expected();
  /// A tensor within a copy of its bytes that starts at `base`.
  [[nodiscard]] Tensor at(ConvTensor tensor, const std::byte* base) const;
  /// The result's bits in the order of the API's axes, from a copy of its bytes.
  [[nodiscard]] std::vector<std::uint32_t> result_in(std::span<const std::byte> bytes) const;
  [[nodiscard]] const GuardedTensor& stored(ConvTensor tensor) const { return tensors.at(static_cast<int>(tensor)); }
  [[nodiscard]] ConvCall call() const;
  [[nodiscard]] std::string text() const;

  Device device;
  ConvCase spec;
  Arithmetic arithmetic;
  std::vector<GuardedTensor> tensors;  ///< x, the weight and y, with their margins and their axes in memory's order.
  std::optional<GuardedTensor> bias;
};

/// A trial's tensors in a device's memory, and the arguments that run it.
class PlacedConv {
 public:
  /// Takes its memory and its stream from `memory`. An empty `schedule` locks none.
  PlacedConv(const ConvTrial& trial, Backend& memory, const std::string& schedule = {});

  void run() const;
  void reset_output();
  [[nodiscard]] std::vector<std::string> schedules() const;
  /// Both wait for the call. The first is empty if the device holds the trial's bytes, in and around every tensor.
  [[nodiscard]] std::string difference() const;
  [[nodiscard]] std::vector<std::byte> fetch(ConvTensor tensor) const;

 private:
  [[nodiscard]] Tensor at(ConvTensor tensor) const { return trial_.at(tensor, buffers_[tensor].get()); }

  const ConvTrial& trial_;
  Backend& memory_;
  ByConvTensor<Buffer> buffers_;
  Buffer bias_, workspace_;
  ConvOptions options_;
};

}  // namespace samebit::test
