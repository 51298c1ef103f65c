#include "ops/attention_check.hpp"

#include <map>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "ops/attention_testbed.hpp"
#include "ops/context.hpp"

namespace samebit {
namespace {

/// A few tenths of a second of the scalar reference.
constexpr std::int64_t reference_products = 1 << 23;

/// Some queries of one sequence, each as a decode over the keys that it saw. The other sequences of their batch have
/// queries of NaN, and no keys.
class DecodedQueries {
 public:
  DecodedQueries(const AttentionScratch& scratch, const AttentionSequence& source, std::int64_t batch)
      : scratch_(scratch),
        source_(source),
        call_(scratch.call()),
        q_(call_.dtype, batch * call_.shape.heads, call_.shape.head_size),
        out_(call_.dtype, batch * call_.shape.heads, call_.shape.head_size) {
    AttentionShape& shape = call_.shape;
    // A decode has no later keys, which all but the last query see in a window that is not causal.
    const bool looks_ahead = shape.ahead != 0 && shape.ahead != unlimited_reach;
    const std::int64_t last = source.queries - 1;
    queries_.insert({{0, last}, {batch - 1, looks_ahead ? last : last / 2}, {batch / 2, looks_ahead ? last : 0}});
    std::vector<std::int32_t> lengths(batch);
    for (const auto& [place, query] : queries_) {
      lengths[place] = static_cast<std::int32_t>(source.visible(query).end);
      for (std::int64_t head = 0; head < shape.heads; ++head) {
        for (int channel = 0; channel < shape.head_size; ++channel)
          q_.set(place * shape.heads + head, channel,
                 scratch.q().value(0, scratch.row_of(source, query, head), channel));
      }
    }
    Backend& backend = scratch.backend();
    lengths_ = backend.allocate(batch * sizeof lengths[0]);
    backend.upload(lengths_.get(), lengths.data(), batch * sizeof lengths[0]);
    const auto heads_in = [&](HostMatrix& matrix) {
      return AttentionView{matrix.upload(backend).data, {shape.heads * shape.head_size, 0, shape.head_size, 1}};
    };
    call_.q = heads_in(q_);
    call_.out = heads_in(out_);
    call_.kv_lens = {lengths_.get(), {1}};
    call_.q_offsets = call_.lse = std::nullopt;
    share_the_cache();
    shape.batch = batch;
    shape.tokens = shape.queries = 1;
  }

  [[nodiscard]] AttentionProblem problem() const { return problem_of(call_); }

  std::optional<std::string> fault(const AttentionKernel& kernel, std::size_t workspace_bytes,
                                   const AttentionJudge& judge) {
    Backend& backend = scratch_.backend();
    const GuardedWorkspace workspace(backend, workspace_bytes);
    kernel(call_, workspace.data(), backend.own_stream());
    out_.download(backend);
    const AttentionShape& shape = call_.shape;
    for (const auto& [place, query] : queries_) {
      const std::string against = fmt::format("but as the decode of sequence {} of {} it is", place, shape.batch);
      for (std::int64_t head = 0; head < shape.heads; ++head) {
        AttentionJudge::Row decoded;
        for (int channel = 0; channel < shape.head_size; ++channel)
          decoded.push_back(out_.bits(place * shape.heads + head, channel));
        const std::int64_t row = scratch_.row_of(source_, query, head);
        if (auto fault = judge.difference(row, judge.baseline_row(row), against, decoded)) return fault;
      }
    }
    return std::nullopt;
  }

 private:
  /// Every sequence gets the source's start, and its row of the page table or its part of the caches.
  void share_the_cache() {
    const auto narrow = [&](AttentionView& view, DType dtype) {
      view.data = static_cast<std::byte*>(view.data) + view.offset(source_.index) * size_of(dtype);
      view.strides[0] = 0;
    };
    if (call_.kv_starts) narrow(*call_.kv_starts, DType::i32);
    if (call_.page_table) narrow(*call_.page_table, DType::i32);
    if (call_.page_table || call_.shape.pages == 1) return;
    narrow(call_.k, call_.dtype);
    narrow(call_.v, call_.dtype);
    call_.shape.pages = 1;
  }

  const AttentionScratch& scratch_;
  const AttentionSequence& source_;
  AttentionCall call_;
  HostMatrix q_, out_;
  Buffer lengths_;
  std::map<std::int64_t, std::int64_t> queries_;  ///< From a sequence here to the query of the source that it holds.
};

void check_decodes(Check& check, const AttentionJob& job, const AttentionJudge& judge, const Progress& progress) {
  const AttentionScratch& scratch = judge.scratch();
  for (std::size_t index = 0; index < other_batch_sizes.size(); ++index) {
    if (progress) progress("batch sizes", index, other_batch_sizes.size());
    const std::int64_t batch = other_batch_sizes.at(index);
    const AttentionSequence other = scratch.sequence(batch % job.problem().shape.batch);
    const AttentionSequence source = other.queries > 0 ? other : scratch.sequence(0);
    DecodedQueries decoded(scratch, source, batch);
    const AttentionJob decode(job.context(), job.kernels(), decoded.problem());
    const auto room = static_cast<std::size_t>(MatmulScratch::max_bytes / 16);
    const std::string schedule = job.context().router().schedule({decode, "", room});
    check.examine(schedule, [&] {
      return decoded.fault(job.kernels().load(decode.problem(), schedule), decode.workspace_bytes(schedule), judge);
    });
    check.batch_sizes.push_back(batch);
  }
}

}  // namespace

Check check_attention(const AttentionJob& job, const Progress& progress) {
  Check check{.schedules = job.context().router().schedules(job)};
  require_within_limit(job, check.schedules);
  AttentionTestbed testbed(job, check.schedules, AttentionScratch::Caches::warm, reference_products, Deadline::never());
  const AttentionJudge& judge = testbed.judge();
  const std::int64_t width = job.problem().shape.head_size + (job.problem().has_lse ? 1 : 0);
  check.outputs = std::ssize(judge.owned_rows()) * width;
  check.reference_outputs = std::ssize(judge.sampled_rows()) * width;
  check.examine_schedules([&](const std::string& name) { job.build(name, {}); }, testbed, progress);
  if (judge.baseline().empty()) return check;
  std::string digests;
  for (const std::vector<std::byte>& output : judge.baseline()) digests += sha256(output);
  check.digest = sha256_of_fields({"attention outputs", digests});
  check_decodes(check, job, judge, progress);
  return check;
}

}  // namespace samebit
