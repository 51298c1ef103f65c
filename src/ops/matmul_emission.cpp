#include "ops/matmul_emission.hpp"

#include <cmath>
#include <limits>
#include <random>

#include "contract/packed_panels.hpp"
#include "ops/host_matrix.hpp"
#include "schedules/matmul.hpp"

namespace samebit {
namespace {

// Multiples of 16 bytes in any type, so that every layout is aligned.
constexpr std::int64_t lines = 16;
constexpr std::int64_t depth = 48;
/// This column of the output has no addend, and its last two rows end beside the least normal number.
constexpr std::int64_t edge = lines - 1;

class CheckBuilder {
 public:
  explicit CheckBuilder(const MatmulProblem& problem) : problem_(problem) {}

  DeviceCheck build() && {
    MatmulCall call{.m = lines, .n = lines, .k = depth, .arithmetic = problem_.arithmetic, .packed = problem_.packed};
    const bool is_plain = !problem_.packed && !problem_.norm;
    if (!is_plain) {
      // Their kernels may hold no more rows and no longer ones than the problem has.
      call.m = std::min(problem_.m, lines);
      call.k = std::min<std::int64_t>(problem_.k, 2 * panel_depth);
    }
    call.a = matrix(problem_.a, call.m, call.k);
    call.b = problem_.packed ? panels(call.k) : matrix(problem_.b, call.k, lines);
    call.out = matrix(problem_.out, call.m, lines);
    if (problem_.norm) call.norm = {random_lines(matrix(*problem_.norm, 1, call.k), 1, call.k), 1e-5F};
    if (problem_.bias) call.bias = addend(*problem_.bias, 1);
    if (problem_.c) call.c = addend(*problem_.c, call.m);
    call.beta = problem_.c ? 0.7F : 0;
    if (is_plain) {
      fill_operands(call.a, transposed(call.b));
    } else {
      random_lines(call.a, call.m, call.k);
      if (!problem_.packed) random_lines(transposed(call.b), lines, call.k);
    }
    reference_matmul(call);

    DeviceCheck check{gpu_matmul_arguments(call, nullptr)};
    for (std::vector<std::byte>& memory : memories_) {
      if (memory.empty()) continue;
      const auto* tensor = std::ranges::find(check.arguments.tensors, memory.data(), &TensorArgument::data);
      check.contents.at(tensor - check.arguments.tensors.data()) = std::move(memory);
    }
    return check;
  }

 private:
  static void set(const MatrixView& view, std::int64_t row, std::int64_t col, float value) {
    store_element(view.data, view.dtype, view.offset(0, row, col), value);
  }

  MatrixView matrix(const OperandLayout& layout, std::int64_t rows, std::int64_t cols) {
    void* data = memories_.emplace_back(rows * cols * size_of(layout.dtype)).data();
    if (layout.contiguous == Contiguous::along_column) return {data, layout.dtype, 0, 1, rows};
    return {data, layout.dtype, 0, rows == 1 ? 0 : cols, 1};
  }

  /// Ordinary lines show how a sum is rounded, and whether it is fused. The others, or their products, are subnormal.
  float value(std::int64_t line, DType dtype) {
    const bool is_f16 = dtype == DType::f16 || problem_.arithmetic.operands == Format::f16;
    const std::array least_exponents{0, -4, is_f16 ? -20 : -131, is_f16 ? -12 : -67};
    const float significand = float_of((random_() & 0x807FFFFFU) | bits_of(1.0F));
    return std::ldexp(significand, least_exponents.at(line % 4) + static_cast<int>(random_() % 6));
  }

  MatrixView random_lines(const MatrixView& view, std::int64_t count, std::int64_t length) {
    for (std::int64_t line = 0; line < count; ++line) {
      for (std::int64_t k = 0; k < length; ++k) set(view, line, k, value(line, view.dtype));
    }
    return view;
  }

  MatrixView panels(std::int64_t k) {
    const std::vector<std::uint32_t> words = random_panels(*problem_.packed, lines, k, 0);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
    return {memories_.emplace_back(bytes.begin(), bytes.end()).data(), problem_.a.dtype};
  }

  MatrixView addend(DType dtype, std::int64_t rows) {
    const MatrixView view = matrix({dtype}, rows, lines);
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t col = 0; col < edge; ++col) set(view, row, col, value(col, dtype));
    }
    return view;
  }

  void fill_operands(const MatrixView& a, const MatrixView& b) {
    for (std::int64_t line = 0; line < edge; ++line) {
      for (std::int64_t k = 0; k < depth; ++k) {
        if (line < edge - 1) set(a, line, k, value(line, a.dtype));
        set(b, line, k, value(line, b.dtype));
      }
    }
    set(a, 12, 5, std::numeric_limits<float>::infinity());
    set(b, 13, 5, std::numeric_limits<float>::quiet_NaN());
    // 2^-126 - 2^-152 rounds up to a normal number, and 2^-126 - 2^-150 does so only on the subnormals' own grid.
    set(b, edge, 0, 0x1p-63F);
    set(b, edge, 1, 0x1p-76F);
    for (const std::int64_t row : {edge - 1, edge}) {
      set(a, row, 0, 0x1p-63F);
      set(a, row, 1, row == edge ? -0x1p-74F : -0x1p-76F);
    }
  }

  const MatmulProblem& problem_;
  std::mt19937 random_;
  std::vector<std::vector<std::byte>> memories_;
};

}  // namespace

Emission matmul_emission(const MatmulPlan& plan, const Target& target) {
  const IeeeEnvironment environment;
  Emission emission{.weights = plan.problem().packed, .int_dot = plan.problem().arithmetic.int_dot};
  if (plan.call_count() == 1) emission.call = gpu_matmul_arguments(plan.call(0), nullptr);
  if (target.dialect != Dialect::cuda) emission.check = CheckBuilder(plan.problem()).build();
  return emission;
}

}  // namespace samebit
