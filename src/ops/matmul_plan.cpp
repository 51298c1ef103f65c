#include "ops/matmul_plan.hpp"

#include <algorithm>
#include <span>

#include "device/overlap.hpp"
#include "ops/matmul_arguments.hpp"

namespace samebit {
namespace {

/// The strides of an empty tensor were not checked, and lead nowhere.
std::int64_t stride_of(const Tensor* tensor, int from_last) {
  return tensor == nullptr || is_empty(*tensor) ? 0 : broadcast_stride(*tensor, from_last);
}

MatrixView view_of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), 0, stride_of(&tensor, 1), stride_of(&tensor, 0)};
}

void advance(MatrixView& view, std::int64_t elements) {
  view.data = static_cast<std::byte*>(view.data) + elements * size_of(view.dtype);
}

void allow_for_step(OperandLayout& layout, std::int64_t stride) {
  while (stride * size_of(layout.dtype) % layout.vector_bytes != 0) layout.vector_bytes /= 2;
}

}  // namespace

MatmulPlan::MatmulPlan(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options,
                       const Arithmetic& arithmetic) {
  // One by one: an initialiser would clear all of it first, which is slow enough to show in a warm call.
  first_.m = std::max<std::int64_t>(broadcast_extent(out, 1), 1);
  first_.n = std::max<std::int64_t>(broadcast_extent(out, 0), 1);
  first_.k = broadcast_extent(a, 0);
  first_.a = view_of(a);
  first_.b = view_of(b);
  first_.b.dtype = b.dtype_beside(a);
  first_.packed = b.packed;
  first_.constant_b = options.constant_weights;
  if (options.norm_weight) first_.norm = {view_of(*options.norm_weight), options.norm_eps};
  first_.out = view_of(out);
  first_.alpha = options.alpha;
  first_.arithmetic = arithmetic;
  const Tensor* c = options.c && reads_c(options) ? &*options.c : nullptr;
  if (options.bias) first_.bias = view_of(*options.bias);
  if (c != nullptr) {
    first_.c = view_of(*c);
    first_.beta = options.beta;
  }
  if (is_empty(out)) return;

  const auto axis_at = [&](int from_last) {
    return Axis{broadcast_extent(out, from_last), stride_of(&a, from_last), stride_of(&b, from_last),
                stride_of(&out, from_last), stride_of(c, from_last)};
  };
  for (int from_last = 2; from_last < out.rank(); ++from_last) {
    if (broadcast_extent(out, from_last) > 1) loops_[loop_count_++] = axis_at(from_last);
  }
  // The rows are one more axis, along which b does not move. So a batch that shares b can join them.
  Axis rows = axis_at(1);
  rows.b = 0;
  merge_axes(rows);
  Axis batch{1, 0, 0, 0, 0};
  if (loop_count_ > 0) {
    const auto loops = std::span(loops_).first(loop_count_);
    batch = take_axis(static_cast<int>(std::ranges::max_element(loops, {}, &Axis::extent) - loops.begin()));
  }

  const auto set_strides = [&](MatrixView& view, std::int64_t Axis::*stride) {
    view.batch_stride = batch.*stride;
    view.row_stride = rows.*stride;
  };
  first_.batch = batch.extent;
  first_.m = rows.extent;
  first_.b.batch_stride = batch.b;
  set_strides(first_.a, &Axis::a);
  set_strides(first_.out, &Axis::out);
  if (first_.c) set_strides(*first_.c, &Axis::c);
  call_count_ = 1;
  for (int loop = 0; loop < loop_count_; ++loop) call_count_ *= loops_[loop].extent;
}

/// Makes `inner` cover both axes, if a step along `outer` is a whole pass along `inner` in every tensor.
bool MatmulPlan::join(Axis& inner, const Axis& outer) {
  if (inner.extent * outer.extent > max_extent) return false;
  if (inner.extent == 1 && outer.b == 0) {
    inner = outer;
    return true;
  }
  for (const auto stride : {&Axis::a, &Axis::b, &Axis::out, &Axis::c}) {
    if (outer.*stride != inner.*stride * inner.extent) return false;
  }
  inner.extent *= outer.extent;
  return true;
}

/// The order of a batch means nothing, so any two axes may join, not only neighbours.
void MatmulPlan::merge_axes(Axis& rows) {
  for (int outer = 0; outer < loop_count_;) {
    bool joined = false;
    for (int inner = 0; inner < loop_count_ && !joined; ++inner) {
      joined = inner != outer && join(loops_[inner], loops_[outer]);
    }
    if (joined || join(rows, loops_[outer])) {
      take_axis(outer);
      outer = 0;
    } else {
      ++outer;
    }
  }
}

MatmulPlan::Axis MatmulPlan::take_axis(int index) {
  const Axis taken = loops_[index];
  loops_[index] = loops_[--loop_count_];
  return taken;
}

MatmulCall MatmulPlan::call(std::int64_t index) const {
  MatmulCall call = first_;
  for (const Axis& axis : std::span(loops_).first(loop_count_)) {
    const std::int64_t position = index % axis.extent;
    index /= axis.extent;
    advance(call.a, position * axis.a);
    advance(call.b, position * axis.b);
    advance(call.out, position * axis.out);
    if (call.c) advance(*call.c, position * axis.c);
  }
  return call;
}

MatmulProblem MatmulPlan::problem() const {
  MatmulProblem problem = problem_of(first_);
  for (const Axis& axis : std::span(loops_).first(loop_count_)) {
    allow_for_step(problem.a, axis.a);
    allow_for_step(problem.b, axis.b);
    allow_for_step(problem.out, axis.out);
  }
  return problem;
}

}  // namespace samebit
