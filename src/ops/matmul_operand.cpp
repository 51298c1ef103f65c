#include "ops/matmul_operand.hpp"

#include "base/error.hpp"
#include "contract/packed_blocks.hpp"
#include "samebit/packed.hpp"

namespace samebit {
namespace {

Tensor stand_in(WeightFormat format, const void* panels, std::int64_t n, std::int64_t k) {
  check_weight_shape(format, n, k);
  return {panels, DType::i32, {k, n}, {0, 0}};
}

}  // namespace

RightOperand::RightOperand(WeightFormat format, const void* panels, std::int64_t n, std::int64_t k)
    : Tensor(stand_in(format, panels, n, k)), packed(format) {}

RightOperand::RightOperand(const MatmulOperand& given) : Tensor(static_cast<const Tensor&>(given)) {
  const PackedWeight* weight = given.packed_;
  if (weight == nullptr) return;
  if (weight->bytes() == 0 && weight->n() > 0 && weight->k() > 0) {
    fail(ErrorKind::bad_input, "matmul: b is a PackedWeight that has been moved from");
  }
  *this = RightOperand(weight->format(), weight->memory_.data(), weight->n(), weight->k());
  device = weight->device_.name();
}

Tensor RightOperand::memory() const {
  if (!packed) return *this;
  return {data(),
          DType::i32,
          {ceil_div<std::int64_t>(shape()[1], panel_rows), packed_format(*packed).words(1, shape()[0]) / panel_rows,
           panel_rows}};
}

}  // namespace samebit
