#include "ops/attention_judge.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "ops/judging.hpp"

namespace samebit {

using Row = AttentionJudge::Row;

// The host gets the visible keys alone, as a cache that has been cropped to them.
Row reference_row(const AttentionScratch& scratch, const AttentionSequence& sequence, std::int64_t query,
                  std::int64_t head) {
  const AttentionCall& whole = scratch.call();
  const int size = whole.shape.head_size;
  const SlotRange visible = sequence.visible(query);
  const std::int64_t keys = std::max<std::int64_t>(visible.end - visible.begin, 0);
  HostMatrix q(whole.dtype, 1, size), k(whole.dtype, keys, size), v(whole.dtype, keys, size), out(whole.dtype, 1, size);
  HostMatrix lse(DType::f32, 1, 1);
  const auto copy = [&](HostMatrix& to, std::int64_t to_row, const ScratchMatrix& from, std::int64_t from_row) {
    for (int channel = 0; channel < size; ++channel) to.set(to_row, channel, from.value(0, from_row, channel));
  };
  copy(q, 0, scratch.q(), scratch.row_of(sequence, query, head));
  for (std::int64_t key = 0; key < keys; ++key) {
    const std::int64_t row = scratch.cached_row_of(sequence, visible.begin + key, head / whole.shape.group());
    copy(k, key, scratch.k(), row);
    copy(v, key, scratch.v(), row);
  }
  auto start = static_cast<std::int32_t>((sequence.start - visible.begin) % attention_segment);
  const auto view = [&](HostMatrix& matrix) { return AttentionView{matrix.view().data, {0, size, 0, 1}}; };
  reference_attention({.shape = {.head_size = size, .page_size = keys},
                       .dtype = whole.dtype,
                       .q = view(q),
                       .out = view(out),
                       .k = view(k),
                       .v = view(v),
                       .lse = AttentionView{lse.view().data},
                       .kv_starts = AttentionView{&start},
                       .scale = whole.scale,
                       .arithmetic = whole.arithmetic});
  Row row;
  for (int channel = 0; channel < size; ++channel) row.push_back(out.bits(0, channel));
  if (whole.lse) row.push_back(lse.bits(0, 0));
  return row;
}

std::vector<const ScratchMatrix*> AttentionJudge::matrices() const {
  std::vector<const ScratchMatrix*> matrices{&scratch_.out()};
  if (const auto& lse = scratch_.lse()) matrices.push_back(&*lse);
  return matrices;
}

std::vector<std::int64_t> AttentionJudge::owned_rows() const {
  const AttentionShape& shape = scratch_.call().shape;
  std::vector<std::int64_t> rows;
  for (std::int64_t index = 0; index < shape.batch; ++index) {
    const AttentionSequence sequence = scratch_.sequence(index);
    const std::int64_t first = scratch_.row_of(sequence, 0, 0);
    for (std::int64_t row = 0; row < sequence.queries * shape.heads; ++row) rows.push_back(first + row);
  }
  return rows;
}

std::vector<std::int64_t> AttentionJudge::sampled_rows() const {
  const std::vector<std::int64_t> owned = owned_rows();
  if (owned.empty()) return {};
  const double products = 2.0 * scratch_.call().shape.head_size * std::max(attended_pairs(scratch_.problem()), 1.0);
  const double share = std::min(static_cast<double>(reference_products_) / products, 1.0);
  std::vector<std::int64_t> rows =
      spread(std::ssize(owned), static_cast<std::int64_t>(share * static_cast<double>(owned.size())));
  for (std::int64_t& row : rows) row = owned[row];
  return rows;
}

Row AttentionJudge::row_in(const Outputs& outputs, std::int64_t row) const {
  const AttentionCall& call = scratch_.call();
  Row bits;
  for (int channel = 0; channel < call.shape.head_size; ++channel)
    bits.push_back(element_bits(outputs[0].data(), call.dtype, scratch_.out().index_of(0, row, channel)));
  if (const auto& lse = scratch_.lse())
    bits.push_back(element_bits(outputs[1].data(), DType::f32, lse->index_of(0, row, 0)));
  return bits;
}

/// Empty if no sequence owns the row.
Row AttentionJudge::expected_row(std::int64_t row) const {
  const AttentionShape& shape = scratch_.call().shape;
  for (std::int64_t index = 0; index < shape.batch; ++index) {
    const AttentionSequence sequence = scratch_.sequence(index);
    const std::int64_t place = row - scratch_.row_of(sequence, 0, 0);
    if (place >= 0 && place < sequence.queries * shape.heads)
      return reference_row(scratch_, sequence, place / shape.heads, place % shape.heads);
  }
  return {};
}

std::optional<std::string> AttentionJudge::difference(std::int64_t row, const Row& found, std::string_view against,
                                                      const Row& other) const {
  const AttentionShape& shape = scratch_.call().shape;
  const std::size_t at = std::mismatch(other.begin(), other.end(), found.begin()).first - other.begin();
  if (at == other.size()) return std::nullopt;
  const std::int64_t token = row / shape.heads;
  const std::string head = fmt::format("{}, {}, {}", token / shape.tokens, token % shape.tokens, row % shape.heads);
  const bool is_lse = at == static_cast<std::size_t>(shape.head_size);
  return fmt::format("{} is {:#x}, {} {:#x}",
                     is_lse ? fmt::format("lse[{}]", head) : fmt::format("out[{}, {}]", head, at), found[at], against,
                     other[at]);
}

std::optional<Fault> AttentionJudge::fault(const std::string& schedule, const AttentionKernel& kernel,
                                           std::size_t workspace_bytes) {
  scratch_.run(kernel);
  if (!scratch_.workspace_guards_hold(workspace_bytes)) return Fault{schedule, "it wrote memory outside its workspace"};
  Outputs outputs;
  for (const ScratchMatrix* matrix : matrices()) outputs.push_back(download(scratch_.backend(), matrix->memory()));
  if (!baseline_.empty()) return baseline_fault(schedule, outputs);

  if (std::optional<std::string> fault = coverage_fault(outputs)) return Fault{schedule, *std::move(fault)};
  for (const std::int64_t row : sampled_rows()) {
    if (std::optional<std::string> fault = reference_fault(outputs, row)) return Fault{schedule, *std::move(fault)};
  }
  baseline_ = std::move(outputs);
  baseline_schedule_ = schedule;
  return std::nullopt;
}

std::optional<std::string> AttentionJudge::coverage_fault(const Outputs& outputs) const {
  const AttentionCall& call = scratch_.call();
  const std::int64_t rows = std::ssize(owned_rows());
  for (std::size_t id = 0; id < outputs.size(); ++id) {
    const bool is_lse = id > 0;
    const std::int64_t written = count_written(outputs[id], is_lse ? DType::f32 : call.dtype);
    const std::int64_t owned = rows * (is_lse ? 1 : call.shape.head_size);
    if (written != owned)
      return fmt::format("it wrote {} elements of {}, and its sequences own {}", written, is_lse ? "lse" : "out",
                         owned);
  }
  return std::nullopt;
}

std::optional<std::string> AttentionJudge::reference_fault(const Outputs& outputs, std::int64_t row) const {
  return difference(row, row_in(outputs, row), "and the reference has", expected_row(row));
}

std::optional<Fault> AttentionJudge::baseline_fault(const std::string& schedule, const Outputs& outputs) const {
  for (std::size_t id = 0; id < outputs.size(); ++id) {
    const std::vector<std::byte>&found = outputs[id], &baseline = baseline_[id];
    if (std::memcmp(found.data(), baseline.data(), found.size()) == 0) continue;
    const std::int64_t byte = std::mismatch(found.begin(), found.end(), baseline.begin()).first - found.begin();
    const ScratchMatrix& matrix = *matrices()[id];
    const std::int64_t element = byte / size_of(matrix.view().dtype) - matrix.index_of(0, 0, 0);
    const std::int64_t row = element < 0 ? -1 : element / matrix.view().row_stride;
    if (const Row expected = expected_row(row); !expected.empty()) {
      for (const auto& [name, judged] : {std::pair{&schedule, &outputs}, {&baseline_schedule_, &baseline_}}) {
        if (auto fault = difference(row, row_in(*judged, row), "and the reference has", expected))
          return Fault{*name, *std::move(fault)};
      }
    }
    return Fault{baseline[byte] != poison ? baseline_schedule_ : schedule, "it wrote memory that no sequence owns"};
  }
  return std::nullopt;
}

}  // namespace samebit
