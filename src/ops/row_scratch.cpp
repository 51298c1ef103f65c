#include "ops/row_scratch.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/judging.hpp"
#include "ops/row_plan.hpp"

namespace samebit {
namespace {

constexpr int extreme_kinds = 6;

ScratchMatrix::Shape shape_of(const RowProblem& problem, const RowTensorInfo& info) {
  ScratchMatrix::Shape shape{1, 1, problem.extents[info.axes.back()], problem[info.slot]};
  for (const RowAxis axis : info.axes.first(info.axes.size() - 1)) shape.rows *= problem.extents[axis];
  // Kernels assume nothing of a tensor with one value for each row, and callers' are dense.
  if (info.axes.back() == RowAxis::rows) shape.layout.contiguous = Contiguous::along_row;
  return shape;
}

std::uint32_t noise(RowSlot slot, std::int64_t row, std::int64_t col) {
  return noise_at(static_cast<int>(slot), row, col);
}

float extreme(std::int64_t row, std::int64_t col, std::uint32_t noise, DType dtype) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const float ordinary = 2 * share_of(noise) - 1;
  const bool is_f16 = dtype == DType::f16;
  switch (row % extreme_kinds) {
    case 0:
      return std::ldexp(ordinary, static_cast<int>(noise % 16) - 10);
    case 1:
      return std::ldexp(ordinary, (is_f16 ? -12 : -124) - static_cast<int>(noise % 8));
    case 2:
      return std::round(3 * ordinary);
    case 3:
      return noise % 4 == 0 ? -infinity : 100 * ordinary;
    case 4:
      return std::ldexp(ordinary, is_f16 ? 15 : 64);
    default:
      return col == 2 ? std::numeric_limits<float>::quiet_NaN() : (col == 5 ? infinity : ordinary);
  }
}

}  // namespace

double RowScratch::bytes_for(const RowProblem& problem, bool only_outputs) {
  double bytes = 0;
  for (const RowTensorInfo& info : info_of(problem.op).tensors) {
    if (!problem.has(info.slot) || (only_outputs && !info.is_output)) continue;
    // The leading axes go into the batch, where they cannot overflow.
    ScratchMatrix::Shape shape = shape_of(problem, info);
    std::swap(shape.batch, shape.rows);
    bytes += shape.allocated_bytes();
  }
  return bytes;
}

RowScratch::RowScratch(Backend& backend, const RowProblem& problem, std::size_t workspace_bytes)
    : backend_(backend), problem_(problem), call_(problem.op), workspace_(backend, workspace_bytes) {
  call_.extents = problem.extents;
  const RowVariant& variant = problem.variant;
  call_.settings[RowSetting::tanh] = variant.tanh ? 1 : 0;
  call_.settings[RowSetting::interleaved] = variant.interleaved ? 1 : 0;
  call_.settings[RowSetting::temperature] = variant.draws ? 0.25 : 0;
  call_.settings[RowSetting::top_k] = variant.top_k ? 40 : 0;
  call_.settings[RowSetting::top_p] = variant.top_p ? 0.875 : 1;
  call_.settings[RowSetting::function] = static_cast<int>(variant.function);
  for (const RowTensorInfo& info : info_of(problem.op).tensors) {
    if (!problem.has(info.slot)) continue;
    ScratchMatrix matrix(backend, shape_of(problem, info));
    const MatrixView place = matrix.view();
    RowView& view = call_.tensors[info.slot].emplace(RowView{place.data, place.dtype});
    std::int64_t stride = place.col_stride;
    for (std::size_t axis = info.axes.size(); axis-- > 0;) {
      view.strides.at(axis) = stride;
      stride *= problem.extents[info.axes[axis]];
    }
    const std::size_t size = size_of(view.dtype), first_byte = matrix.index_of(0, 0, 0) * size;
    const bool by_row = info.axes.front() == batch_axis(problem.op);
    parts_.push_back({&info, std::move(matrix), first_byte, stride * size, by_row ? view.strides[0] * size : 0});
  }
}

std::int64_t RowScratch::rows() const { return problem_.extents[batch_axis(problem_.op)]; }

void RowScratch::fill_integers(const Part& part) {
  const RowSlot slot = part.info->slot;
  std::int64_t limit = max_extent;
  if (slot == RowSlot::tokens) limit = std::max<std::int64_t>(problem_.extents[RowAxis::cols], 1);
  if (slot == RowSlot::positions && problem_.op == RowOp::rope) limit = problem_.extents[RowAxis::table_rows];
  if (slot == RowSlot::top_ks) limit = 64;
  std::vector<std::byte> bytes(rows() * part.row_bytes);
  const RowView host{bytes.data(), call_[slot].dtype};
  for (std::int64_t row = 0; row < rows(); ++row) {
    const std::int64_t value = noise(slot, row, 0) % limit;
    store_integer(host, row, slot == RowSlot::seeds ? value << 24 | row : value);
  }
  backend_.upload(call_[slot].data, bytes.data(), bytes.size());
}

bool RowScratch::randomise(const Deadline& deadline) {
  for (Part& part : parts_) {
    const RowSlot slot = part.info->slot;
    if (part.info->is_output) continue;
    if (part.info->types == RowTypes::integer) {
      fill_integers(part);
    } else if (slot == RowSlot::temperatures || slot == RowSlot::top_ps || slot == RowSlot::frequencies) {
      part.matrix.assign([&](std::int64_t row, std::int64_t col) { return share_of(noise(slot, row, col)); });
    } else if (!part.matrix.randomise(1 + static_cast<unsigned>(slot), deadline)) {
      return false;
    }
  }
  return true;
}

void RowScratch::fill_extreme() {
  const IeeeEnvironment environment;
  randomise();
  for (Part& part : parts_) {
    const RowSlot slot = part.info->slot;
    if (slot != RowSlot::x && slot != RowSlot::residual) continue;
    part.matrix.assign([&](std::int64_t row, std::int64_t col) {
      return extreme(row, col, noise(slot, row, col), call_[slot].dtype);
    });
  }
}

void RowScratch::run(const LoadedRowKernel& kernel) {
  for (const Part& part : parts_) {
    if (part.info->is_output) backend_.fill(part.matrix.memory().data(), poison, part.matrix.memory().size());
  }
  workspace_.poison_all();
  kernel(call_, workspace_.data(), backend_.own_stream());
  backend_.synchronize(backend_.own_stream());
}

bool RowScratch::workspace_guards_hold(std::size_t bytes) const { return workspace_.guards_hold(bytes); }

Stopwatch RowScratch::stopwatch(LoadedRowKernel kernel, int launches) {
  return backend_.stopwatch([this, kernel = std::move(kernel), launches](Stream stream) {
    for (int launch = 0; launch < launches; ++launch) kernel(call_, workspace_.data(), stream);
  });
}

RowProblem with_rows(RowProblem problem, std::int64_t rows) {
  problem.extents[batch_axis(problem.op)] = rows;
  if (depends_on_place(problem.op, problem.has(RowSlot::positions))) problem.extents[RowAxis::table_rows] = rows;
  return problem;
}

RowProblem corner_of(const RowProblem& problem, std::int64_t most_cols) {
  RowProblem corner = with_rows(problem, extreme_kinds);
  const auto limit = [&](RowAxis axis, std::int64_t most) {
    corner.extents[axis] = std::min(corner.extents[axis], most);
  };
  limit(RowAxis::heads, 3);
  limit(RowAxis::table_rows, 16);
  limit(RowAxis::cols, most_cols);
  limit(RowAxis::pairs, most_cols / 2);
  return corner;
}

}  // namespace samebit
