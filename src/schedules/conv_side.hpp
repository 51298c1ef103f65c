#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/placement.hpp"
#include "schedules/conv_product.hpp"

namespace samebit {

/// The limits of a convolution keep its extents and coordinates within 32 bits.
constexpr int as_int(std::int64_t value) { return static_cast<int>(value); }

/// The height or the width, as the sliding tensor sees it. Position i of a product's plane meets it at
/// i * step + first of the walk, plus a tap's offset.
class ConvSide {
 public:
  /// The taps that one product visits. Visit j is the kernel's tap first + j * step, at offset shift + j * slope.
  struct Taps {
    ir::Expr phase, count, first, shift;
    int step, slope;
  };

  ConvSide(const ConvProduct& product, int side);

  [[nodiscard]] const ir::PixelWalk::Side& walk() const { return walk_; }
  [[nodiscard]] int last_offset() const { return last_offset_; }
  /// GradientTaps in closed form. The longest phase has the first turn, so that no block ends on it.
  [[nodiscard]] Taps taps_in(const ir::Expr& turn, const ir::Loader::Namer& named) const;

  const ConvAxis& axis;
  const int positions;

 private:
  bool is_gradient_;
  int phases_, longest_phase_ = 0;
  ir::PixelWalk::Side walk_;
  int last_offset_;
};

/// How TMA would step through the pixels of x or y; nothing if that is beyond it.
std::optional<ir::PixelWalk> walk_through(const ConvProduct& product, ConvTensor tensor);

}  // namespace samebit
