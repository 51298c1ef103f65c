#include "backends/cpu/activations.hpp"

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/threads.hpp"
#include "backends/cpu/tile.hpp"
#include "contract/row_ops.hpp"

namespace samebit::cpu {
namespace {

std::int64_t blocks_per_row(const MatmulCall& call) {
  return ceil_div<std::int64_t>(call.k, panel_depth) * panel_blocks;
}

}  // namespace

std::int64_t prepared_bytes_per_row(const MatmulCall& call) {
  return (call.norm ? call.k * size_of(call.a.dtype) : 0) +
         (call.arithmetic.int_dot ? blocks_per_row(call) * std::int64_t{sizeof(QuantisedBlock)} : 0);
}

MatmulCall normalised(const Machine& machine, MatmulCall call) {
  if (!call.norm || call.k == 0) return call;
  const DType dtype = call.a.dtype;
  void* memory = thread_scratch_bytes(Scratch::normalised, call.batch * call.m * call.k * size_of(dtype));
  const MatrixView result{memory, dtype, call.m * call.k, call.k, 1};
  RowCall norm(RowOp::rms_norm);
  norm.extents[RowAxis::rows] = call.m;
  norm.extents[RowAxis::cols] = call.k;
  norm.settings[RowSetting::eps] = call.norm->eps;
  norm.tensors[RowSlot::weight] = {call.norm->weight.data, call.norm->weight.dtype, {call.norm->weight.col_stride}};
  for (std::int64_t batch = 0; batch < call.batch; ++batch) {
    const auto rows_of = [&](const MatrixView& view) {
      return RowView{block_of(view, {batch, 0, 0, 1, 1}).data, dtype, {view.row_stride, view.col_stride}};
    };
    norm.tensors[RowSlot::x] = rows_of(call.a);
    norm.tensors[RowSlot::out] = rows_of(result);
    row_op_on(machine, norm);
  }
  call.a = result;
  call.norm.reset();
  return call;
}

QuantisedRows quantised(const Machine& machine, const MatmulCall& call, WeightFormat format) {
  // Four rows' blocks fill whole cache lines, so no two threads write to one if the rows are a multiple of that.
  constexpr std::int64_t rows_per_task = 4;
  constexpr int work_per_element = 64;
  const std::int64_t rows = call.batch * call.m;
  const QuantisedRows result{thread_scratch<QuantisedBlock>(Scratch::quantised, rows * blocks_per_row(call)), rows};
  if (call.k == 0) return result;
  const int threads = machine.threads_for(rows, work_per_element * call.k);
  for_each_task(threads, ceil_div(rows, rows_per_task), [&](std::int64_t task) {
    const Flushing flushing(machine.kernels->unit_flushes);
    for (std::int64_t row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task); ++row) {
      const Block values = block_of(call.a, {row / call.m, row % call.m, 0, 1, static_cast<int>(call.k)});
      machine.kernels->weights.quantise(values, format, {result.data + row, rows});
    }
  });
  return result;
}

}  // namespace samebit::cpu
