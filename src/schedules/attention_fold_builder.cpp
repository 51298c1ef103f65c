#include "schedules/attention_parts.hpp"
#include "schedules/row_groups.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.
using symbolic::Real;

/// A block folds one head of one query, with a thread for each channel. A chain of exp2 would take far longer than the
/// loads, so the first warp works out the joints of 32 segments at once, and only the last two operations are a chain.
class FoldKernel {
 public:
  FoldKernel(const AttentionProblem& problem, const AttentionInterface& in)
      : problem_(problem),
        in_(in),
        query_(kernel_.tile_axis("query", in.queries, 1)),
        head_(kernel_.tile_axis("head", in.kv_heads * in.group, 1)),
        sequence_(kernel_, problem, in, kernel_.tile_axis("sequence", in.batch, 1)),
        peaks_(kernel_.region({"peaks", DType::f32, 1, chunk})),
        joints_(kernel_.region({"joints", DType::f32, chunk, 4})) {
    kernel_.role("all", problem.shape.head_size / warp_size);
    kernel_.kernel().blocks_per_multiprocessor = 0;
  }

  KernelSchedule build() {
    kernel_.per_thread(in_.declared,
                       [&](ThreadCode& code) { code.when(less(query_, sequence_.queries), [&] { fold(code); }); });
    return kernel_.finish();
  }

 private:
  static constexpr int chunk = warp_size, group = 8;
  /// The words of a joint in shared memory, and of the total in registers.
  enum Field : std::uint8_t { peak, sum, channel, of_total = channel, of_segment };

  /// Zeros, for a segment that the query does not see.
  [[nodiscard]] GlobalRef partial(const ThreadCode& code, const Expr& segment, const Expr& col) const {
    GlobalRef ref = code.global(in_.partials, {row_, head_, max(segment, 0), col});
    ref.ends[2] = min(ref.ends[2], end_segment_);
    return ref;
  }

  void each_segment(ThreadCode& code, const Expr& first, const ThreadCode::IndexedBody& body) const {
    code.repeat("group", chunk / group, [&](const Expr& index) {
      code.when(less(first + index * group, end_segment_),
                [&] { code.repeat("segment", group, [&](const Expr& offset) { body(index * group + offset); }); });
    });
  }

  void find_joints(ThreadCode& code, const Expr& first, const Words& total,
                   const symbolic::Sharpness& sharpness) const {
    const Expr lane = builtin(Fn::lane), is_first_warp = equal(builtin(Fn::warp), 0);
    const Words tail = code.registers("tail", Type::f32, 2), seen = code.registers("seen", Type::f32, 2);
    code.when(is_first_warp, [&] {
      code.load(tail.at(0), partial(code, first + lane, problem_.shape.head_size), 8);
      code.set(tail.at(peak), select(less(first + lane, end_segment_), tail[peak], real(symbolic::no_peak)));
      code.store(code.shared(peaks_, 0, lane), DType::f32, {tail[peak]});
    });
    code.barrier();
    code.when(is_first_warp, [&] {
      code.set(seen.at(0), total[peak]);
      each_segment(code, first, [&](const Expr& segment) {
        code.load(seen.at(1), code.shared(peaks_, 0, segment), 4);
        code.set(seen.at(0), select(less(segment, lane), max(seen[0], seen[1]), seen[0]));
      });
      const symbolic::Joint joint = joint_of(Real(seen[0]), Real(tail[peak]), sharpness);
      code.store(code.shared(joints_, lane, 0), DType::f32,
                 {joint.peak.expr, tail[sum], joint.of_total.expr, joint.of_segment.expr});
    });
    code.barrier();
  }

  void fold(ThreadCode& code) {
    const Expr begin = code.let("begin", sequence_.begin_of(query_)),
               end = code.let("finish", sequence_.end_of(query_));
    const auto segment_with = [&](const Expr& slot) {
      return sequence_.part_with(slot, attention_segment) - sequence_.first_segment();
    };
    const Expr first_segment = code.let("first_segment", segment_with(begin));
    end_segment_ = code.let("end_segment", select(less(begin, end), segment_with(end - 1) + 1, first_segment));
    row_ = code.let("row", sequence_.partial_of(query_));
    const symbolic::Sharpness sharpness = sharpness_in(code, in_);
    const Words total = code.registers("total", Type::f32, 3), sums = code.registers("sums", Type::f32, chunk);
    for (const Field field : {peak, sum, channel})
      code.set(total.at(field), real(field == peak ? symbolic::no_peak : 0));
    const Expr turns =
        code.let("turns", min(tiles_of(end_segment_ - first_segment, chunk), tiles_of(in_.segments, chunk)));
    code.loop("turn", turns, [&](const Expr& turn) {
      const Expr first = code.let("first", first_segment + turn * chunk);
      each_segment(code, first, [&](const Expr& segment) {
        code.load(sums.at(segment), partial(code, first + segment, ThreadCode::thread()), 4);
      });
      find_joints(code, first, total, sharpness);
      each_segment(code, first, [&](const Expr& segment) {
        const Words words = code.registers("joint", Type::f32, 4);
        code.load(words.at(0), code.shared(joints_, segment, 0), 16);
        const symbolic::Joint joint{Real(words[peak]), Real(words[of_total]), Real(words[of_segment])};
        code.set(total.at(peak), words[peak]);
        code.set(total.at(sum), joined(Real(total[sum]), Real(words[sum]), joint).expr);
        code.set(total.at(channel), joined(Real(total[channel]), Real(sums[segment]), joint).expr);
      });
    });
    std::vector<Expr> at = sequence_.coordinates_of(query_, head_);
    store_log_sum_exp(code, in_, at, total[peak], total[sum], equal(ThreadCode::thread(), 0));
    at.push_back(ThreadCode::thread());
    code.store(code.global(in_.out, at), problem_.dtype(),
               {stored_form(problem_.dtype(), Real(total[channel]) * attention_factor(Real(total[sum])))});
  }

  const AttentionProblem& problem_;
  const AttentionInterface& in_;
  KernelBuilder kernel_{"fold"};
  Expr query_, head_;
  SequencePlace sequence_;
  SharedTile peaks_, joints_;
  Expr row_, end_segment_;
};

}  // namespace

ir::KernelSchedule build_attention_fold(const AttentionProblem& problem, const AttentionInterface& in) {
  return FoldKernel(problem, in).build();
}

}  // namespace samebit
