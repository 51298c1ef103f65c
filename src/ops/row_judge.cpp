#include "ops/row_judge.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "io/file_bytes.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

using Part = RowScratch::Part;
using Bytes = std::vector<std::byte>;

std::int64_t elements_per_row(const RowProblem& problem, const RowTensorInfo& info) {
  std::int64_t elements = 1;
  for (const RowAxis axis : info.axes.subspan(1)) elements *= problem.extents[axis];
  return elements;
}

}  // namespace

std::int64_t outputs_per_row(const RowProblem& problem) {
  std::int64_t elements = 0;
  for (const RowTensorInfo& info : info_of(problem.op).tensors) {
    if (info.is_output && problem.has(info.slot)) elements += elements_per_row(problem, info);
  }
  return elements;
}

RowJudge::Outputs outputs_of(const RowScratch& scratch) {
  RowJudge::Outputs outputs;
  for (const Part& part : scratch.parts()) {
    outputs.push_back(part.info->is_output ? download(scratch.backend(), part.matrix.memory()) : Bytes());
  }
  return outputs;
}

std::span<const std::byte> row_in(const Part& part, std::span<const std::byte> memory, std::int64_t row) {
  return memory.subspan(part.first_byte + row * part.row_bytes, part.row_bytes);
}

std::optional<std::string> row_difference(const Part& part, std::int64_t row, std::span<const std::byte> found,
                                          std::string_view against, std::span<const std::byte> other) {
  const std::size_t byte = std::mismatch(found.begin(), found.end(), other.begin()).first - found.begin();
  if (byte == found.size()) return std::nullopt;
  const MatrixView view = part.matrix.view();
  const std::size_t size = size_of(view.dtype), index = byte / size;
  const auto bits = [&](std::span<const std::byte> bytes) {
    return little_endian({reinterpret_cast<const char*>(&bytes[index * size]), size});
  };
  return fmt::format("{}[{}, {}] is {:#x}, {} {:#x}", part.info->name, row, index / view.col_stride, bits(found),
                     against, bits(other));
}

RowJudge::RowJudge(RowScratch& scratch, std::int64_t reference_elements) : scratch_(scratch) {
  const RowExtents& extents = scratch.problem().extents;
  const std::int64_t width = extents[RowAxis::heads] * extents[RowAxis::cols] + extents[RowAxis::pairs];
  rows_ = spread(scratch.rows(), reference_elements / width);
}

std::optional<Fault> RowJudge::fault(const std::string& schedule, const LoadedRowKernel& kernel,
                                     std::size_t workspace_bytes) {
  scratch_.run(kernel);
  if (!scratch_.workspace_guards_hold(workspace_bytes)) return Fault{schedule, "it wrote memory outside its workspace"};
  Outputs outputs = outputs_of(scratch_);
  if (!baseline_.empty()) return baseline_fault(schedule, outputs);

  std::optional<std::string> fault = coverage_fault(outputs);
  for (std::size_t i = 0; i < rows_.size() && !fault; ++i) fault = reference_fault(outputs, rows_[i]);
  if (fault) return Fault{schedule, *fault};
  baseline_ = std::move(outputs);
  baseline_schedule_ = schedule;
  return std::nullopt;
}

std::optional<std::string> RowJudge::coverage_fault(const Outputs& outputs) const {
  for (std::size_t id = 0; id < outputs.size(); ++id) {
    const RowTensorInfo& info = *scratch_.parts()[id].info;
    if (!info.is_output) continue;
    const std::int64_t written = count_written(outputs[id], scratch_.call()[info.slot].dtype);
    const std::int64_t elements = scratch_.rows() * elements_per_row(scratch_.problem(), info);
    if (written != elements) return fmt::format("it wrote {} elements, and {} has {}", written, info.name, elements);
  }
  return std::nullopt;
}

// The host gets that one row of each tensor, and a stride of 0 puts it at every index.
std::optional<std::string> RowJudge::reference_fault(const Outputs& outputs, std::int64_t row) const {
  RowCall call = scratch_.call();
  std::vector<Bytes> copies;
  for (const Part& part : scratch_.parts()) {
    const std::span<const std::byte> memory = part.matrix.memory();
    const auto needed = part.row_bytes > 0 ? row_in(part, memory, row) : memory.subspan(part.first_byte, part.bytes);
    copies.push_back(part.info->is_output ? Bytes(needed.size(), poison) : download(scratch_.backend(), needed));
    RowView view = call[part.info->slot];
    view.data = copies.back().data();
    if (part.row_bytes > 0) view.strides[0] = 0;
    call.tensors[part.info->slot] = view;
  }
  reference_row_op(call, row, 1);
  for (std::size_t id = 0; id < outputs.size(); ++id) {
    const Part& part = scratch_.parts()[id];
    if (!part.info->is_output) continue;
    if (auto fault = row_difference(part, row, row_in(part, outputs[id], row), "and the reference has", copies[id]))
      return fault;
  }
  return std::nullopt;
}

std::optional<Fault> RowJudge::baseline_fault(const std::string& schedule, const Outputs& outputs) const {
  for (std::size_t id = 0; id < outputs.size(); ++id) {
    const Bytes &found = outputs[id], &baseline = baseline_[id];
    if (found.empty() || std::memcmp(found.data(), baseline.data(), found.size()) == 0) continue;
    const Part& part = scratch_.parts()[id];
    const std::size_t byte = std::mismatch(found.begin(), found.end(), baseline.begin()).first - found.begin();
    if (byte < part.first_byte || byte >= part.first_byte + part.bytes) {
      return Fault{baseline[byte] != poison ? baseline_schedule_ : schedule, "it wrote memory outside the output"};
    }
    const auto row = static_cast<std::int64_t>((byte - part.first_byte) / part.row_bytes);
    if (std::optional<std::string> fault = reference_fault(outputs, row)) return Fault{schedule, *std::move(fault)};
    return Fault{baseline_schedule_, reference_fault(baseline_, row).value_or("")};
  }
  return std::nullopt;
}

}  // namespace samebit
