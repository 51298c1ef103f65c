#include "replay/replay.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "device/elements.hpp"
#include "device/overlap.hpp"
#include "ops/host_matrix.hpp"
#include "ops/observation.hpp"
#include "replay/operation.hpp"

namespace samebit {
namespace {

using Rows = std::vector<std::int64_t>;

/// Ascending. The last and the first come before any other, as kernels go wrong at their edges.
Rows sample_rows(std::int64_t total, std::int64_t wanted, std::uint64_t seed) {
  std::set<std::int64_t> rows{total - 1};
  if (wanted > 1) rows.insert(0);
  std::mt19937_64 random(seed);
  while (std::ssize(rows) < wanted) rows.insert(static_cast<std::int64_t>(random() % total));
  return {rows.begin(), rows.end()};
}

/// One call, or some rows of it, on dense tensors in the device's memory.
class Rerun {
 public:
  Rerun(const TraceReader& trace, const TracedCall& call, Context& context, const ReplayOptions& options)
      : operation_(find_operation(call.op)), context_(context), call_(call) {
    choose_rows(options);
    for (TracedTensor& tensor : call_.tensors) place(tensor, trace.elements(tensor).value());
  }

  std::optional<ElementDifference> run(ReplayReport& report) {
    Backend& backend = context_.backend();
    operation_.run(context_, call_, backend.own_stream());
    backend.synchronize(backend.own_stream());
    auto recorded = recorded_outputs_.begin();
    for (const TracedTensor& tensor : call_.tensors) {
      if (!tensor.is_output) continue;
      report.compared_elements += element_count(tensor.view.shape()).value();
      auto difference = compare_elements(tensor.name, tensor.view, *recorded++, read_elements(backend, tensor.view));
      if (!difference) continue;
      if (const std::optional<int> axis = sampled_axis(tensor))
        difference->index[*axis] = rows_[difference->index[*axis]];
      return difference;
    }
    return std::nullopt;
  }

 private:
  void choose_rows(const ReplayOptions& options) {
    std::set<std::int64_t> extents;
    for (const TracedTensor& tensor : call_.tensors) {
      const std::optional<int> axis = operation_.row_axis(call_, tensor);
      if (axis) extents.insert(tensor.view.shape()[*axis]);
      if (!axis && tensor.is_output) return;
    }
    // If the tensors disagree about the rows, the op will say so.
    if (options.rows == 0 || extents.size() != 1 || *extents.begin() <= options.rows) return;
    for (const TracedTensor& tensor : call_.tensors) row_axes_[tensor.name] = operation_.row_axis(call_, tensor);
    if (row_axes_.size() != call_.tensors.size()) fail(ErrorKind::bad_input, "two tensors have one name");
    rows_ = sample_rows(*extents.begin(), options.rows, options.seed + call_.index);
  }

  [[nodiscard]] std::optional<int> sampled_axis(const TracedTensor& tensor) const {
    return rows_.empty() ? std::nullopt : row_axes_.at(tensor.name);
  }

  void place(TracedTensor& tensor, std::string_view elements) {
    Shape shape(tensor.view.shape().begin(), tensor.view.shape().end());
    if (const std::optional<int> axis = sampled_axis(tensor)) {
      const std::size_t row_bytes =
          element_count(tensor.view.shape().subspan(*axis + 1)).value() * size_of(tensor.view.dtype());
      std::string& sample = samples_.emplace_back();
      for (std::size_t start = 0; start < elements.size(); start += row_bytes * shape[*axis]) {
        for (const std::int64_t row : rows_) sample += elements.substr(start + row * row_bytes, row_bytes);
      }
      shape[*axis] = std::ssize(rows_);
      elements = sample;
    }
    Backend& backend = context_.backend();
    std::byte* data = buffers_.emplace_back(backend.allocate(std::max<std::size_t>(elements.size(), 1))).get();
    tensor.view = Tensor(data, tensor.view.dtype(), shape);
    if (tensor.is_output) recorded_outputs_.push_back(elements);
    if (elements.empty()) return;
    tensor.is_output ? backend.fill(data, poison, elements.size())
                     : backend.upload(data, elements.data(), elements.size());
  }

  const Operation& operation_;
  Context& context_;
  TracedCall call_;
  Rows rows_;  ///< Empty for all.
  std::map<std::string, std::optional<int>> row_axes_;
  std::deque<std::string> samples_;
  std::vector<std::string_view> recorded_outputs_;
  std::vector<Buffer> buffers_;
};

std::int64_t output_elements(const TracedCall& call) {
  std::int64_t count = 0;
  for (const TracedTensor& tensor : call.tensors)
    count += tensor.is_output ? element_count(tensor.view.shape()).value() : 0;
  return count;
}

/// `sound` remembers what has been hashed, as weights come up again and again.
std::vector<std::string> altered_tensors(const TraceReader& trace, const TracedCall& call, std::set<Digest>& sound) {
  std::vector<std::string> names;
  for (const TracedTensor& tensor : call.tensors) {
    const Digest& recorded = tensor.contents.value();
    if (sound.contains(recorded)) continue;
    if (digest_of(trace.elements(tensor).value()) == recorded) {
      sound.insert(recorded);
    } else {
      names.push_back(tensor.name);
    }
  }
  return names;
}

}  // namespace

ReplayReport replay_trace(TraceReader& trace, Context& context, const ReplayOptions& options) {
  if (trace.level() != TraceLevel::tensors) {
    fail_in(
        trace.path(),
        "the trace holds {} and no tensors, so nothing can be recomputed; record it with SAMEBIT_TRACE_LEVEL=tensors, "
        "or compare it with another by `samebit diff`",
        name_of(trace.level()));
  }
  const Unobserved own_work;
  ReplayReport report;
  std::set<Digest> sound;
  while (std::optional<TracedCall> call = trace.next()) {
    if (!call->has_contents()) {
      ++report.skipped;
      continue;
    }
    if (options.before_call) options.before_call(*call);
    ReplayMismatch mismatch{.altered = altered_tensors(trace, *call, sound)};
    ++report.replayed;
    report.elements += output_elements(*call);
    try {
      if (output_elements(*call) > 0) mismatch.element = Rerun(trace, *call, context, options).run(report);
    } catch (const Error& error) {
      fail(error.kind(), "{}: call {}: {}", trace.path().string(), call->index, error.what());
    }
    if (!mismatch.element && mismatch.altered.empty()) continue;
    mismatch.call = *std::move(call);
    report.mismatch = std::move(mismatch);
    break;
  }
  if (report.replayed == 0) {
    fail_in(trace.path(), "nothing can be recomputed, as the trace holds {}",
            report.skipped == 0 ? "no call" : "only calls without contents; record a run that captures no graph");
  }
  return report;
}

}  // namespace samebit
