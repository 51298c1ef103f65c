#pragma once

#include <array>
#include <cstdint>

#include "base/number.hpp"
#include "samebit/tensor.hpp"

namespace samebit::bench {

/// One of PyTorch's tensors. view.py declares the same fields.
struct View {
  const void* data;
  const char* dtype;
  std::int64_t rank;
  std::array<std::int64_t, 4> shape, strides;
};

inline Tensor tensor_of(const View& view) {
  const DType dtype = view.dtype == name_of(DType::i32) ? DType::i32 : parse_dtype(view.dtype);
  return {view.data, dtype, Tensor::Dims(view.shape).first(view.rank), Tensor::Dims(view.strides).first(view.rank)};
}

}  // namespace samebit::bench
