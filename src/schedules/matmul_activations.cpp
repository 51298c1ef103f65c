#include "schedules/matmul_activations.hpp"

#include <algorithm>

#include "schedules/expr_numbers.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// Loads `count` elements along an axis, and returns what gives each as f32.
std::function<Expr(const Expr&)> load_run(ThreadCode& code, int id, const std::vector<Expr>& first, int count) {
  const GlobalTensor& tensor = code.interface().tensors[id];
  const int axis = static_cast<int>(first.size()) - 1;
  const int width = tensor.contiguous_axis == axis ? std::min(tensor.vector_width(), count) : 1;
  const DType dtype = tensor.dtype;
  const int words_each = ceil_div(width * size_of(dtype), 4);
  const Words words = code.registers(tensor.name + "_run", Type::i32, count / width * words_each);
  code.repeat("vector", count / width, [&](const Expr& index) {
    std::vector<Expr> coordinates = first;
    coordinates.back() = coordinates.back() + index * width;
    code.load(words.at(index * words_each), code.global(id, coordinates), width * size_of(dtype));
  });
  const int spacing = width * size_of(dtype) == 2 ? 2 : 1;
  return [=](const Expr& index) { return words.element(dtype, index * spacing); };
}

}  // namespace

Expr before(const Expr& k, const std::optional<Expr>& end) {
  return end ? select(less(k, *end), k, static_cast<int>(max_extent)) : k;
}

void store_run(ThreadCode& code, const SharedTile& to, DType dtype, const Expr& row, const Expr& col,
               const Words& values, int count) {
  const int width = to.transposed ? 1 : std::min(count, 16 / size_of(dtype));
  code.repeat("vector", count / width, [&](const Expr& index) {
    std::vector<Expr> run;
    run.reserve(width);
    for (int element = 0; element < width; ++element) run.push_back(values[index * width + element]);
    code.store(code.shared(to, row, col + index * width), dtype, run);
  });
}

void share_out(ThreadCode& code, int count, int warps, const std::function<void(const Expr&, const Expr&)>& body) {
  const int threads = warps * warp_size;
  code.repeat("turn", ceil_div(count, threads), [&](const Expr& turn) {
    const Expr item = code.let("item", turn * threads + ThreadCode::thread());
    if (count % threads == 0) return body(turn, item);
    code.when(less(item, count), [&] { body(turn, min(item, count - 1)); });
  });
}

int Activations::shared_bytes(const MatmulProblem& problem, int /*rows*/, int /*warps*/) {
  return problem.norm ? 4096 : 0;
}

int Activations::registers(const MatmulProblem& problem, int count) {
  const auto loaded = [&](const OperandLayout& layout) {
    return layout.contiguous == Contiguous::along_row && layout.vector_bytes > 2 ? count * size_of(layout.dtype) / 4
                                                                                 : count;
  };
  return count + loaded(problem.a) + (problem.norm ? loaded(*problem.norm) + 24 : 0);
}

void Activations::prepare(ThreadCode& code, int /*warps*/, Scope /*scope*/) {
  if (problem_.norm) factors_ = code.kernel().region({"factors", DType::f32, 1, 16});
}

Words Activations::fetch(ThreadCode& code, const Expr& row, const Expr& k, int count,
                         const std::optional<Expr>& end) const {
  const Expr first = code.let("first_k", before(k, end));
  const auto stored = load_run(code, in_.a, {matrix(), tile_.m + row, first}, count);
  const Words values = code.registers("activations", Type::f32, count);
  const auto set_all = [&](const std::function<Expr(const Expr&)>& value) {
    code.repeat("element", count, [&](const Expr& index) {
      code.set(values.at(index), operand_at(rounded(problem_.arithmetic.operands == format_of(problem_.a.dtype)
                                                        ? Format::f32
                                                        : problem_.arithmetic.operands,
                                                    value(index)),
                                            first + index));
    });
  };
  if (!problem_.norm) {
    set_all(stored);
    return values;
  }
  const auto weight = load_run(code, in_.norm_weight, {first}, count);
  const int alike = problem_.packed ? count : 1;  // Packed weights end with a whole block.
  const Words factor = code.registers("own_factor", Type::f32, 1);
  code.load(factor.at(0), code.shared(factors_, 0, row), 4);
  set_all([&](const Expr& index) {
    using symbolic::Real;
    const DType dtype = problem_.a.dtype;
    const Real value = finished(rms_norm_element(dtype, Real(stored(index)), Real(factor[0]), Real(weight(index))));
    // An infinite factor would turn the zeros beyond K into NaN.
    return select(less(first + index / alike * alike, in_.k), rounded(dtype, value).expr, real(0));
  });
  return values;
}

void Activations::copy(ThreadCode& code, const SharedTile& to, DType dtype, int warps, const Expr& k, int depth,
                       const std::optional<Expr>& end) const {
  constexpr int run = 8;
  share_out(code, rows_ * depth / run, warps, [&](const Expr& /*turn*/, const Expr& item) {
    const Expr row = code.let("row", item / (depth / run));
    const Expr col = code.let("col", item % (depth / run) * run);
    store_run(code, to, dtype, row, col, fetch(code, row, k + col, run, end), run);
  });
}

}  // namespace samebit
