#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/window_matrix.hpp"
#include "contract/conv.hpp"

namespace samebit::cpu {

/// A convolution as `out = a b` for each group, with the contract's sequence along K. Until it is transposed, `a` holds
/// the windows, and N is a group's channels of one of the other tensors.
struct ConvProduct {
  WindowMatrix a, b, out;
  std::optional<WindowMatrix> bias;  ///< One row, along what N is before any transposition.
  /// If present, it is [pixels, groups] of the tensor that has the windows, and the offsets of `a` count its rows.
  std::optional<WindowMatrix> pixels;
  bool is_transposed = false;
  Arithmetic arithmetic;
  std::int64_t first_k = 0, k = 0;  ///< The part of the sequence to sum. It starts at a piece.
  std::int64_t piece_length = 0;

  [[nodiscard]] ConvProduct transposed() const;
};

/// The products that make up a call. An input gradient has one for each remainder of a pixel's coordinates by the
/// strides, since that decides its taps. The others have one.
std::int64_t count_phases(ConvDirection direction, const ConvShape& shape);

/// No phase has more rows than the first.
ConvProduct product_of(const ConvCall& call, std::int64_t phase);

/// Whether the tensor that has the windows has one channel in each group.
bool is_depthwise(ConvDirection direction, const ConvShape& shape);

/// `product_of` such a call, with `pixels`.
ConvProduct depthwise_product_of(ConvCall call, std::int64_t phase);

}  // namespace samebit::cpu
