#include "schedules/matmul_activations.hpp"

#include <algorithm>

#include "schedules/expr_numbers.hpp"
#include "schedules/row_sums.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// The registers that hold runs along a tensor's last axis, as they are stored.
class Runs {
 public:
  Runs(ThreadCode& code, int id, const Activations::Shape& shape) : code_(code), id_(id) {
    const GlobalTensor& tensor = code.interface().tensors[id];
    dtype_ = tensor.dtype;
    width_ = tensor.contiguous_axis + 1 == std::ssize(tensor.extents) ? std::min(tensor.vector_width(), shape.run) : 1;
    loads_ = shape.run / width_;
    words_ = code.registers(tensor.name + "_runs", Type::i32, shape.slots * loads_ * ceil_div(bytes(), 4));
  }

  void load(const Expr& slot, const std::vector<Expr>& first) const {
    code_.repeat("vector", loads_, [&](const Expr& index) {
      std::vector<Expr> coordinates = first;
      coordinates.back() = coordinates.back() + index * width_;
      code_.load(words_.at((slot * loads_ + index) * ceil_div(bytes(), 4)), code_.global(id_, coordinates), bytes());
    });
  }

  [[nodiscard]] Expr element(const Expr& slot, const Expr& index) const {
    return words_.element(dtype_, (slot * (loads_ * width_) + index) * (bytes() == 2 ? 2 : 1));
  }

 private:
  [[nodiscard]] int bytes() const { return width_ * size_of(dtype_); }

  ThreadCode& code_;
  int id_, width_ = 1, loads_ = 1;
  DType dtype_ = DType::f32;
  Words words_;
};

int words_of(const OperandLayout& layout, int count) {
  return layout.contiguous == Contiguous::along_row && layout.vector_bytes > 2 ? count * size_of(layout.dtype) / 4
                                                                               : count;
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

Activations::Shape Activations::shape_for(int rows, int warps, int columns) {
  Shape shape{rows, warps};
  shape.slots = ceil_div(rows * columns / shape.run, warps * warp_size);
  return shape;
}

int Activations::shared_bytes(const MatmulProblem& problem, const Shape& shape) {
  // Each strand's total and each row's factor, and ample room for lanes to meet without shuffles.
  return problem.norm ? 4 * (shape.rows * (row_strands + 1) + 2 * shape.warps * warp_size) + 1024 : 0;
}

int Activations::registers(const MatmulProblem& problem, const Shape& shape) {
  const int loaded = shape.slots * shape.run;
  constexpr int for_factors = 12;
  return shape.run + words_of(problem.a, loaded) +
         (problem.norm ? words_of(*problem.norm, loaded) + words_of(problem.a, 32 * shape.chunks) + for_factors : 0);
}

void Activations::prepare(ThreadCode& code, const Target& target, Scope scope, const ThreadCode::Body& meanwhile) {
  if (!problem_.norm) return meanwhile ? meanwhile() : void();
  factors_ = rms_norm_factors(Team(code, target, shape_.warps, scope),
                              {.tensor = in_.a,
                               .coordinates = [&](const Expr& row, const Expr& k) { return coordinates(row, k); },
                               .rows = max(in_.m - tile_.m, 1),
                               .max_rows = shape_.rows,
                               .cols = in_.k,
                               .eps = in_.eps,
                               .in_flight = shape_.chunks,
                               .meanwhile = meanwhile});
}

void Activations::load(ThreadCode& code, const Expr& slot, const Start& start) const {
  Runs(code, in_.a, shape_).load(slot, coordinates(start.row, start.k));
  if (problem_.norm) Runs(code, in_.norm_weight, shape_).load(slot, {start.k});
}

Words Activations::values(ThreadCode& code, const Expr& slot, const Start& start) const {
  using symbolic::Real;
  const DType dtype = problem_.a.dtype;
  const Format operands = problem_.arithmetic.operands == format_of(dtype) ? Format::f32 : problem_.arithmetic.operands;
  const Words values = code.registers("activations", Type::f32, shape_.run);
  const Words factor = problem_.norm ? code.registers("own_factor", Type::f32, 1) : Words{};
  if (problem_.norm) code.load(factor.at(0), code.shared(factors_, 0, start.row), 4);
  code.repeat("element", shape_.run, [&](const Expr& index) {
    Expr value = Runs(code, in_.a, shape_).element(slot, index);
    if (problem_.norm) {
      const Real weight(Runs(code, in_.norm_weight, shape_).element(slot, index));
      // An infinite factor would turn the zeros beyond K into NaN. Packed weights end with a whole run.
      const Real own(select(less(start.k + (problem_.packed ? 0 : index), in_.k), factor[0], real(0)));
      value = rounded(dtype, finished(rms_norm_element(dtype, Real(value), own, weight))).expr;
    }
    code.set(values.at(index), operand_at(rounded(operands, value), start.k + index));
  });
  return values;
}

void Activations::for_each_run(ThreadCode& code, const Columns& columns,
                               const std::function<void(const Expr&, const Start&, const Expr&)>& body) const {
  const int runs = columns.count / shape_.run;
  share_out(code, shape_.rows * runs, shape_.warps, [&](const Expr& turn, const Expr& item) {
    const Expr col = code.let("col", item % runs * shape_.run);
    body(turn, {code.let("row", item / runs), code.let("k", before(columns.k + col, columns.end))}, col);
  });
}

void Activations::load(ThreadCode& code, const Columns& columns) const {
  for_each_run(code, columns,
               [&](const Expr& slot, const Start& start, const Expr& /*col*/) { load(code, slot, start); });
}

void Activations::store(ThreadCode& code, const Columns& columns, const SharedTile& to, DType dtype) const {
  for_each_run(code, columns, [&](const Expr& slot, const Start& start, const Expr& col) {
    store_run(code, to, dtype, start.row, col, values(code, slot, start), shape_.run);
  });
}

}  // namespace samebit
