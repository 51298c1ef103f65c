#include "ops/row_plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/host_tensor.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {
namespace {

bool has_rows(const RowTensorInfo& info) { return info.axes.front() == RowAxis::rows; }

/// Its axes but the leading ones.
std::span<const RowAxis> own_axes(const RowTensorInfo& info) { return info.axes.subspan(has_rows(info) ? 1 : 0); }

/// `[..., heads, N]`
std::string form_of(const RowTensorInfo& info) {
  static constexpr std::array<std::string_view, row_axis_count> words{"...", "heads", "N", "positions", "pairs"};
  std::string text;
  for (const RowAxis axis : info.axes)
    text += fmt::format("{}{}", text.empty() ? "" : ", ", words.at(static_cast<int>(axis)));
  return '[' + text + ']';
}

}  // namespace

RowArguments::RowArguments(RowOp kind) : op(kind) {
  for (const RowSettingInfo& setting : info_of(kind).settings) settings[setting.setting] = setting.preset;
}

RowArguments OwnedRowArguments::view() const {
  RowArguments arguments(op);
  arguments.settings = settings;
  for (const RowTensorInfo& info : info_of(op).tensors) arguments.with(info.slot, tensors[info.slot]);
  return arguments;
}

RowPlan::RowPlan(const RowArguments& arguments) : info_(info_of(arguments.op)), first_(arguments.op) {
  first_.settings = arguments.settings;
  const Tensor* x = arguments.tensors[RowSlot::x];
  unsigned bound_axes = 0;
  for (const RowTensorInfo& info : info_.tensors) {
    const Tensor* tensor = arguments.tensors[info.slot];
    if (tensor == nullptr && !info.is_optional) fail(ErrorKind::bad_input, "{}: {} is missing", info_.name, info.name);
    if (tensor != nullptr) bind(info, *tensor, x, bound_axes);
  }
  call_count_ = 1;
  if (x != nullptr) plan_rows(arguments, x->rank() - static_cast<int>(own_axes(info_.tensors.front()).size()));
  check_row_call(first_);
  if (is_empty(first_)) call_count_ = 0;
}

/// The first tensor that has an axis decides its extent, and x decides the leading axes.
void RowPlan::bind(const RowTensorInfo& info, const Tensor& tensor, const Tensor* x, unsigned& bound_axes) {
  TensorChecks{info_.name}.sound(info.name, tensor);
  const std::span<const RowAxis> axes = own_axes(info);
  const int leading_rank = tensor.rank() - static_cast<int>(axes.size());
  if (leading_rank < 0 || (leading_rank > 0 && !has_rows(info))) {
    fail(ErrorKind::bad_input, "{}: {} is {}, and must be {}", info_.name, info.name, shape_text(tensor.shape()),
         form_of(info));
  }
  RowView& view = first_.tensors[info.slot].emplace(RowView{tensor.data(), tensor.dtype()});
  bool fits = true;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const unsigned bit = 1U << static_cast<unsigned>(axes[i]);
    const std::int64_t extent = tensor.shape()[leading_rank + i];
    if ((bound_axes & bit) == 0) first_.extents[axes[i]] = extent;
    bound_axes |= bit;
    fits = fits && extent == first_.extents[axes[i]];
    // The strides of an empty tensor were not checked, and lead nowhere.
    view.strides[i + (has_rows(info) ? 1 : 0)] =
        extent > 1 && !is_empty(tensor) ? tensor.strides()[leading_rank + i] : 1;
  }

  Tensor::Dims rows;
  if (has_rows(info)) {
    rows = x->shape().first(x->rank() - own_axes(info_.tensors.front()).size());
    fits = fits && (info.is_output ? leading_rank == std::ssize(rows) : leading_rank <= std::ssize(rows));
    for (int back = 1; fits && back <= leading_rank; ++back) {
      const std::int64_t extent = tensor.shape()[leading_rank - back];
      fits = extent == rows.end()[-back] || (extent == 1 && !info.is_output);
    }
  }
  if (fits) return;
  Shape wanted(rows.begin(), rows.end());
  for (const RowAxis axis : axes) wanted.push_back(first_.extents[axis]);
  fail(ErrorKind::bad_input, "{}: {} is {}, and must be {}{}", info_.name, info.name, shape_text(tensor.shape()),
       shape_text(wanted), !rows.empty() && !info.is_output ? ", or broadcast over its leading axes" : "");
}

void RowPlan::plan_rows(const RowArguments& arguments, int leading_rank) {
  const Tensor& x = *arguments.tensors[RowSlot::x];
  const bool keeps_last_axis = depends_on_place(first_.op, first_.has(RowSlot::positions));
  const auto axis_at = [&](int back) {
    Axis axis{back < leading_rank ? x.shape()[leading_rank - 1 - back] : 1, {}};
    for (std::size_t id = 0; id < info_.tensors.size(); ++id) {
      const RowTensorInfo& info = info_.tensors[id];
      const Tensor* tensor = arguments.tensors[info.slot];
      if (tensor == nullptr || !has_rows(info) || is_empty(*tensor)) continue;
      axis.strides.at(id) = broadcast_stride(*tensor, back + static_cast<int>(own_axes(info).size()));
    }
    return axis;
  };
  // An axis joins another if a step along it is a whole pass along that one, in every tensor.
  const auto join = [&](Axis& inner, const Axis& outer) {
    const auto follows = [&](std::int64_t fine, std::int64_t coarse) { return coarse == fine * inner.extent; };
    const bool joins =
        inner.extent * outer.extent <= max_extent && std::ranges::equal(inner.strides, outer.strides, follows);
    if (joins) inner.extent *= outer.extent;
    return joins;
  };

  loops_[loop_count_++] = axis_at(0);
  for (int back = 1; back < leading_rank; ++back) {
    const Axis axis = axis_at(back);
    if (axis.extent == 0) {
      loops_[0].extent = 0;
    } else if (axis.extent > 1) {
      Axis& last = loops_[loop_count_ - 1];
      if (keeps_last_axis && loop_count_ == 1) {
        loops_[loop_count_++] = axis;
      } else if (last.extent == 1) {
        last = axis;
      } else if (!join(last, axis)) {
        loops_[loop_count_++] = axis;
      }
    }
  }
  const auto axes = std::span(loops_).first(loop_count_);
  Axis& chosen = keeps_last_axis || axes[0].extent == 0 ? axes[0] : *std::ranges::max_element(axes, {}, &Axis::extent);
  const Axis rows = chosen;
  chosen = loops_[--loop_count_];

  first_.extents[RowAxis::rows] = rows.extent;
  for (std::size_t id = 0; id < info_.tensors.size(); ++id) {
    auto& view = first_.tensors[info_.tensors[id].slot];
    if (view && has_rows(info_.tensors[id])) view->strides[0] = rows.strides.at(id);
  }
  for (int loop = 0; loop < loop_count_; ++loop) call_count_ *= loops_[loop].extent;
}

RowCall RowPlan::call(std::int64_t index) const {
  RowCall call = first_;
  for (const Axis& axis : std::span(loops_).first(loop_count_)) {
    const std::int64_t position = index % axis.extent;
    index /= axis.extent;
    for (std::size_t id = 0; id < info_.tensors.size(); ++id) {
      auto& view = call.tensors[info_.tensors[id].slot];
      if (view)
        view->data = static_cast<std::byte*>(view->data) + position * axis.strides.at(id) * size_of(view->dtype);
    }
  }
  return call;
}

RowProblem RowPlan::problem() const {
  RowProblem problem = problem_of(first_);
  for (const Axis& axis : std::span(loops_).first(loop_count_)) {
    for (std::size_t id = 0; id < info_.tensors.size(); ++id) {
      auto& layout = problem.tensors[info_.tensors[id].slot];
      while (layout && axis.strides.at(id) * size_of(layout->dtype) % layout->vector_bytes != 0)
        layout->vector_bytes /= 2;
    }
  }
  return problem;
}

void check_row_memory(const RowArguments& arguments, std::span<const std::byte> workspace) {
  const RowOpInfo& op = info_of(arguments.op);
  const TensorChecks checks{op.name};
  checks.aligned_workspace(workspace);
  std::array<ByteRange, 7> spans;
  // Outputs come last, so each is held against all that are before it.
  for (std::size_t id = 0; id < op.tensors.size(); ++id) {
    const RowTensorInfo& info = op.tensors[id];
    const Tensor* tensor = arguments.tensors[info.slot];
    if (tensor == nullptr) continue;
    checks.present(info.name, *tensor, workspace);
    spans.at(id) = span_of(*tensor);
    if (!info.is_output) continue;
    checks.writable(info.name, *tensor);
    for (std::size_t before = 0; before < id; ++before) {
      if (!spans.at(id).meets(spans.at(before))) continue;
      const RowTensorInfo& other = op.tensors[before];
      const bool may_share = !other.is_output && std::ranges::equal(other.axes, info.axes);
      if (may_share && lies_in_place(*arguments.tensors[other.slot], *tensor)) continue;
      checks.no_overlap(overlap(*tensor, *arguments.tensors[other.slot]), info.name, other.name,
                        may_share ? "they must be apart, or have the same address, element size and strides"
                                  : "write the result to other memory");
    }
  }
}

}  // namespace samebit
