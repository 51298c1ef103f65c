// The definition of attention's bits.
#include <algorithm>
#include <vector>

#include "contract/attention.hpp"
#include "contract/attention_formulas.hpp"

namespace samebit {
namespace {

using scalar::Real;

/// What some keys add up to.
struct Partial {
  explicit Partial(int head_size) : channels(head_size) {}

  Real peak = scalar::no_peak;
  Real sum;
  std::vector<Real> channels;
};

class Query {
 public:
  Query(const AttentionSequence& sequence, std::int64_t query, std::int64_t head)
      : sequence_(sequence),
        call_(sequence.call),
        size_(call_.shape.head_size),
        kv_head_(head / call_.shape.group()),
        visible_(sequence.visible(query)),
        sharpness_(scalar::sharpness_of(call_.scale)),
        q_(head_at(call_.q, sequence.offset_of_query(call_.q, query, head))) {}

  [[nodiscard]] Partial total() const {
    Partial total(size_);
    for (std::int64_t first = start_of(visible_.begin, attention_segment); first < visible_.end;
         first += attention_segment) {
      const Partial next = segment(first);
      const scalar::Joint joint = joint_of(total.peak, next.peak, sharpness_);
      total.peak = joint.peak;
      total.sum = joined(total.sum, next.sum, joint);
      for (int channel = 0; channel < size_; ++channel)
        total.channels[channel] = joined(total.channels[channel], next.channels[channel], joint);
    }
    return total;
  }

 private:
  using Strands = std::array<Real, attention_strands>;

  /// Of the block or segment that holds a slot.
  [[nodiscard]] std::int64_t start_of(std::int64_t slot, int length) const {
    return slot - (slot - sequence_.start) % length;
  }

  [[nodiscard]] bool sees(std::int64_t slot) const { return slot >= visible_.begin && slot < visible_.end; }

  [[nodiscard]] std::vector<float> head_at(const AttentionView& view, std::int64_t offset) const {
    std::vector<float> head(size_);
    for (int channel = 0; channel < size_; ++channel) {
      const float stored = load_element(view.data, call_.dtype, offset + channel * view.strides[3]);
      head[channel] = round_to(call_.arithmetic.operands, stored);
    }
    return head;
  }

  [[nodiscard]] std::vector<float> cached(const AttentionView& cache, std::int64_t slot) const {
    return head_at(cache, sequence_.offset_of(cache, slot, kv_head_));
  }

  [[nodiscard]] float score(const std::vector<float>& key) const {
    Arithmetic arithmetic = call_.arithmetic;
    arithmetic.k_pieces = score_pieces(call_.dtype, arithmetic);
    return dot(arithmetic, q_.data(), key.data(), size_);
  }

  [[nodiscard]] Partial segment(std::int64_t first) const {
    Partial partial(size_);
    Strands strands{};
    const std::int64_t end = std::min(first + attention_segment, visible_.end);
    for (std::int64_t slot = std::max(first, start_of(visible_.begin, attention_block)); slot < end;
         slot += attention_block) {
      add_block(slot, partial, strands);
    }
    partial.sum = sum_of_strands(strands[0], strands[1], strands[2], strands[3]);
    return partial;
  }

  /// A key that the query does not see keeps its place in the block, with a weight and a value of zero.
  void add_block(std::int64_t first, Partial& partial, Strands& strands) const {
    using Line = std::array<float, attention_block>;
    Line scores{}, weights{};
    const Real last_peak = partial.peak;
    for (int key = 0; key < attention_block; ++key) {
      if (!sees(first + key)) continue;
      scores.at(key) = score(cached(call_.k, first + key));
      partial.peak = scalar::larger(partial.peak, scores.at(key));
    }
    const Real decay = weight_of(last_peak, partial.peak, sharpness_);
    for (Real& strand : strands) strand = strand * decay;
    std::vector<Line> values(size_);
    for (int key = 0; key < attention_block; ++key) {
      if (!sees(first + key)) continue;
      const Real weight = weight_of(scores.at(key), partial.peak, sharpness_);
      Real& strand = strands.at(key / 2 % attention_strands);
      strand = strand + weight;
      weights.at(key) = round_to(weight_format(call_.dtype, call_.arithmetic), weight.value);
      const std::vector<float> value = cached(call_.v, first + key);
      for (int channel = 0; channel < size_; ++channel) values[channel].at(key) = value[channel];
    }
    for (int channel = 0; channel < size_; ++channel) {
      Real& sum = partial.channels[channel];
      sum = accumulate(call_.arithmetic.contract, call_.arithmetic.operands, (sum * decay).value, weights.data(),
                       values[channel].data(), attention_block);
    }
  }

  const AttentionSequence& sequence_;
  const AttentionCall& call_;
  int size_;
  std::int64_t kv_head_;
  SlotRange visible_;
  scalar::Sharpness sharpness_;
  std::vector<float> q_;
};

}  // namespace

void reference_attention(const AttentionSequence& sequence, std::int64_t query, std::int64_t head) {
  const IeeeEnvironment environment;
  const AttentionCall& call = sequence.call;
  const Partial total = Query(sequence, query, head).total();
  const Real factor = attention_factor(total.sum);
  for (int channel = 0; channel < call.shape.head_size; ++channel) {
    const std::int64_t offset = sequence.offset_of_query(call.out, query, head) + channel * call.out.strides[3];
    store_element(call.out.data, call.dtype, offset, finished(total.channels[channel] * factor).value);
  }
  if (!call.lse) return;
  store_element(call.lse->data, DType::f32, sequence.offset_of_query(*call.lse, query, head),
                finished(log_sum_exp(total.peak, total.sum, call.scale)).value);
}

void reference_attention(const AttentionCall& call) {
  for (std::int64_t index = 0; index < call.shape.batch; ++index) {
    const AttentionSequence sequence(call, index);
    for (std::int64_t query = 0; query < sequence.queries; ++query) {
      for (std::int64_t head = 0; head < call.shape.heads; ++head) reference_attention(sequence, query, head);
    }
  }
}

}  // namespace samebit
