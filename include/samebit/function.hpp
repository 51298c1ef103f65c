#pragma once

#include <cstdint>

namespace samebit {

/// What `pointwise` computes. A slope is a first derivative. Later releases add more, at the end.
enum class Function : std::uint8_t {
  exp,
  expm1,
  log,
  log1p,
  sigmoid,
  tanh,
  erf,
  rsqrt,
  sin,
  cos,
  silu,
  silu_slope,
  gelu_slope,
  gelu_tanh_slope,
};

}  // namespace samebit
