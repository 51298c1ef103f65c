#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "device/backend.hpp"
#include "ops/matmul_operand.hpp"
#include "samebit/matmul.hpp"
#include "samebit/packed.hpp"
#include "support/guarded_tensor.hpp"
#include "support/values.hpp"

namespace samebit::test {

struct Trial;

/// One matmul to test. By default it is a bf16 linear layer under the device's default contract.
struct Case {
  std::int64_t m = 0, n = 0, k = 0;
  Extents batch;
  Placement a;
  Placement b{.transposed = true};
  Placement out;
  std::optional<Placement> bias, c;
  bool in_place = false;  ///< c is the output itself.
  float alpha = 1;
  float beta = 0;
  std::string contract;
  Compute compute = Compute::as_stored;
  int k_pieces = 1;
  bool workspace = false;
  Values values = Values::ordinary;
  std::size_t guard_bytes = 4096;
  /// Sets the inputs and the expected output, in place of random values and the reference.
  std::function<void(Trial&)> prepare;
  std::string label;
  std::optional<WeightFormat> weights;  ///< They take the place of b.
  bool int_dot = false;
  std::optional<Placement> norm;  ///< Of a leading RMSNorm's weight.
  float eps = 1e-5F;

  /// The same with a, b and the output all of one type.
  [[nodiscard]] Case of(DType dtype) const;
  [[nodiscard]] Case sized(std::int64_t rows, std::int64_t cols, std::int64_t depth) const;
};

/// A case's inputs and expected output, on the host.
struct Trial {
  Trial(const Device& on, Case from);

  void fill_inputs();
  /// Every output by the scalar reference; or, if that would be slow, by the CPU, with a sample held to the reference.
  void compute_expected();
  /// One matrix of the batch, writing to `expected`.
  [[nodiscard]] MatmulCall call(std::int64_t matrix) const;
  /// b on the host.
  [[nodiscard]] RightOperand host_b() const;
  /// With bias, c and the norm's weight on the host.
  [[nodiscard]] MatmulOptions host_options() const;
  [[nodiscard]] std::string text() const;

  Device device;
  Case spec;
  Arithmetic arithmetic;
  GuardedTensor a, b;
  std::optional<GuardedTensor> bias, c, norm_weight;
  QuantizedWeight weights;
  std::vector<std::uint32_t> panels;  ///< Of `weights`, once the expected output has been computed.
  GuardedTensor before;               ///< The output before the call: poison, unless it is c.
  GuardedTensor expected;
};

/// A trial's tensors in a device's memory, and the arguments that run it.
class DeviceTrial {
 public:
  /// Takes its memory and its stream from `memory`. An empty `schedule` locks none.
  DeviceTrial(const Trial& trial, Backend& memory, const std::string& schedule = {});

  [[nodiscard]] MatmulOperand operand() const { return packed_ ? MatmulOperand(*packed_) : MatmulOperand(b); }
  void run() const { matmul(trial_.device, a, operand(), out, options); }
  void reset_output();
  /// Waits for `options.stream`. Empty if the output is as expected, and nothing around it or the workspace changed.
  [[nodiscard]] std::string difference() const;

 private:
  Tensor place(const GuardedTensor& tensor);
  void add_workspace();
  [[nodiscard]] std::vector<std::byte> fetch(const std::byte* from, std::size_t bytes) const;

  const Trial& trial_;
  Backend& memory_;
  std::vector<Buffer> buffers_;  ///< The output's is the first.
  std::optional<PackedWeight> packed_;

 public:
  Tensor out, a, b;
  MatmulOptions options;
};

}  // namespace samebit::test
