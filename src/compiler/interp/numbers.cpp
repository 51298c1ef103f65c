#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "compiler/interp/interpreter.hpp"

namespace samebit::interp {
namespace {

using ir::Fn;

/// As PTX's max: a NaN loses, and +0 is above -0.
float maximum(float a, float b) { return a == b ? float_of(bits_of(a) & bits_of(b)) : std::fmax(a, b); }

Word apply_to_lane(Reals reals, Fn fn, int detail, Word first, Word second, Word third) {
  const float a = float_of(first);
  const float b = float_of(second);
  const auto dtype = static_cast<DType>(detail);
  switch (fn) {
    case Fn::real_add:
      return encode(DType::f32, reals.add(a, b));
    case Fn::real_multiply:
      return encode(DType::f32, reals.multiply(a, b));
    case Fn::real_fma:
      return encode(DType::f32, reals.fma(a, b, float_of(third)));
    case Fn::real_maximum:
      return encode(DType::f32, detail == 1 && std::isunordered(a, b) ? a + b : maximum(a, b));
    case Fn::canonical:
      return encode(DType::f32, a);
    case Fn::round:
      return bits_of(round_to(static_cast<Format>(detail), a));
    case Fn::widen:
      return bits_of(decode(dtype, first & 0xFFFFU));
    case Fn::to_real:
      return bits_of(static_cast<float>(static_cast<std::int32_t>(first)));
    case Fn::pack:
      return encode(dtype, a) | encode(dtype, b) << 16;
    default:
      fail(ErrorKind::internal, "the simulator has no real function {}", static_cast<int>(fn));
  }
}

class Numbers : public Domain {
 public:
  Numbers(const ir::Interface& interface, const Target& target, const Arguments& arguments)
      : interface_(interface), target_(target), arguments_(arguments) {}

  [[nodiscard]] bool has_data() const override { return true; }

  void load(int tensor, const Coordinates& first, int count, std::byte* to) override {
    std::memcpy(to, address(tensor, first), bytes(tensor, count));
  }

  void store(int tensor, const Coordinates& first, int count, const std::byte* from) override {
    std::memcpy(address(tensor, first), from, bytes(tensor, count));
  }

  void apply(Fn fn, int detail, const std::array<const Words*, 3>& args, Words& result) override {
    const Reals reals{interface_.flushes || (ir::is_real_arithmetic(fn) && detail == 1)};
    for (int lane = 0; lane < warp_size; ++lane) {
      result[lane] = apply_to_lane(reals, fn, detail, (*args[0])[lane], (*args[1])[lane], (*args[2])[lane]);
    }
  }

  Word widen(DType dtype, Format format, Word element) override {
    const float value = decode(dtype, element);
    return bits_of(format == Format::f32 ? value : round_to(format, value));
  }

  Word multiply(const MmaInstruction& instruction, Word sum, const Word* a, const Word* b) override {
    // The matrix unit ignores the bits below tf32's, so an operand that was not rounded shows here as it does there.
    const Word kept = instruction.operands == Format::tf32 ? 0xFFFFE000U : 0xFFFFFFFFU;
    for (int i = 0; i < instruction.k; ++i) {
      left_[i] = float_of(a[i] & kept);
      right_[i] = float_of(b[i] & kept);
    }
    return bits_of(accumulate(instruction.contract_on(target_, interface_.flushes), instruction.operands, float_of(sum),
                              left_.data(), right_.data(), instruction.k));
  }

 private:
  [[nodiscard]] std::size_t bytes(int tensor, int count) const {
    return static_cast<std::size_t>(count) * size_of(interface_.tensors[tensor].dtype);
  }

  [[nodiscard]] std::byte* address(int id, const Coordinates& coordinates) const {
    const ir::GlobalTensor& tensor = interface_.tensors[id];
    const TensorArgument& argument = arguments_.tensors[id];
    std::int64_t offset = 0;
    for (int axis = 0; axis < static_cast<int>(tensor.extents.size()); ++axis) {
      offset += coordinates[axis] * (axis == tensor.contiguous_axis ? 1 : argument.strides[axis]);
    }
    return static_cast<std::byte*>(argument.data) + offset * size_of(tensor.dtype);
  }

  const ir::Interface& interface_;
  const Target& target_;
  const Arguments& arguments_;
  std::array<float, 32> left_{}, right_{};
};

}  // namespace

void simulate_kernel(const ir::Interface& interface, const ir::Kernel& kernel, const Target& target,
                     const Arguments& arguments, int blocks, ir::Findings& findings) {
  const IeeeEnvironment environment;
  Numbers numbers(interface, target, arguments);
  run_kernel(interface, kernel, arguments.scalars.data(), blocks, numbers, findings);
}

}  // namespace samebit::interp
