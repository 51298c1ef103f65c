#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "samebit/device.hpp"
#include "samebit/matmul.hpp"
#include "samebit/tensor.hpp"
#include "samebit/tuning.hpp"

// A convolution joins x [N, C, H, W], weight [O, C / groups, R, S] and y [N, O, P, Q]. Each of the three calls computes
// one of them, or its gradient, from the other two. Channels-last is a matter of strides, and never changes a bit.
namespace samebit {

/// Set fields by name: later releases add more.
struct ConvOptions {
  // These decide the bits. Pairs are for height, then width.
  std::array<std::int64_t, 2> stride{1, 1}, padding{0, 0}, dilation{1, 1};
  std::int64_t groups = 1;
  std::optional<Tensor> bias;  ///< [O]. Only `conv2d` reads it, so that one set of options serves all three calls.
  std::string contract;        ///< As for matmul.
  Compute compute = Compute::as_stored;
  int k_pieces = 0;  ///< A power of two, at most 64. 0 is 1, but for the weight gradient a function of the shape.

  // These never do.
  std::string schedule;  ///< Locks one of `conv2d_schedules`; empty is the tuned winner, else the default.
  Stream stream = nullptr;
  /// Device memory that lets `k_pieces` spread over blocks. Never required, but a weight gradient is slow without.
  std::span<std::byte> workspace;
};

/// An image's result does not depend on the rest of the batch.
void conv2d(const Device& device, const Tensor& x, const Tensor& weight, const Tensor& y,
            const ConvOptions& options = {});

/// An image's result does not depend on the rest of the batch.
void conv2d_grad_input(const Device& device, const Tensor& grad_y, const Tensor& weight, const Tensor& grad_x,
                       const ConvOptions& options = {});

/// Sums over the batch.
void conv2d_grad_weight(const Device& device, const Tensor& x, const Tensor& grad_y, const Tensor& grad_weight,
                        const ConvOptions& options = {});

/// Which of the three calls. The functions below take its tensors in the order x, weight, y, gradients or not.
enum class ConvDirection : std::uint8_t { forward, grad_input, grad_weight };

/// The schedules that can run this call, the default first. All of them give the same bits.
std::vector<std::string> conv2d_schedules(const Device& device, ConvDirection direction, const Tensor& x,
                                          const Tensor& weight, const Tensor& y, const ConvOptions& options = {});

/// The workspace that the call's schedule would use if it were given one.
std::size_t conv2d_workspace_bytes(const Device& device, ConvDirection direction, const Tensor& x, const Tensor& weight,
                                   const Tensor& y, const ConvOptions& options = {});

/// Read fields by name: later releases add more.
struct TunedConv {
  std::string winner;       ///< The default schedule, if nothing was decided.
  double seconds = 0;       ///< For one launch of the winner; 0 if it was not timed.
  bool from_store = false;  ///< Nothing was left to search.
  std::string cut_short;    ///< Why the search is not finished; empty if it is.
  std::string report;       ///< Every sample and verdict, as JSON.
};

/// Times the call's schedules on private memory, and stores the fastest for later calls. The tensors give shapes,
/// strides and alignment only: they are neither read nor written, and their data may be null.
TunedConv tune_conv2d(const Device& device, ConvDirection direction, const Tensor& x, const Tensor& weight,
                      const Tensor& y, const ConvOptions& options = {}, const TuneOptions& tuning = {});

}  // namespace samebit
