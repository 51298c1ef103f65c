#include "contract/cases/attention_inputs.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace samebit::cases {
namespace {

// A NaN of every type, but not the one that an op writes.
constexpr std::byte unwritten{0xFF};

template <class Items>
void shuffle(Items& items, std::uint64_t& state) {
  for (std::size_t i = 1; i < items.size(); ++i) std::swap(items[i], items[next_random(state) % (i + 1)]);
}

}  // namespace

AttentionInputs::AttentionInputs(AttentionRecipe recipe)
    : recipe_(std::move(recipe)),
      layout_state_(recipe_.layout),
      call_{.dtype = recipe_.dtype, .scale = recipe_.scale, .arithmetic = recipe_.arithmetic} {
  set_shape();
  make_integers();
  const AttentionShape& shape = call_.shape;
  const std::int64_t q_batch = recipe_.is_ragged ? 1 : shape.batch;
  for (const Role role : {Role::q, Role::out}) make(role, {q_batch, shape.tokens, shape.heads, shape.head_size});
  for (const Role role : {Role::k, Role::v})
    make(role, {shape.pages, shape.page_size, shape.kv_heads, shape.head_size});
  make(Role::lse, {q_batch, shape.tokens, shape.heads, 1});
  fill(Role::q, recipe_.q);
  fill(Role::k, recipe_.k);
  fill(Role::v, recipe_.v);
  call_.q = view_of(Role::q);
  call_.k = view_of(Role::k);
  call_.v = view_of(Role::v);
  call_.out = view_of(Role::out);
  if (recipe_.has_lse) call_.lse = view_of(Role::lse);
}

void AttentionInputs::set_shape() {
  int capacity = 1, queries = 0;
  for (const SequenceRecipe& sequence : recipe_.sequences) {
    q_offsets_.push_back(q_offsets_.back() + sequence.queries);
    kv_starts_.push_back(sequence.start);
    kv_lens_.push_back(sequence.start + sequence.tokens);
    capacity = std::max(capacity, kv_lens_.back());
    queries = std::max(queries, sequence.queries);
  }
  const std::int64_t batch = std::ssize(recipe_.sequences);
  const int pages_each = recipe_.page_size == 0 ? 1 : ceil_div(capacity, recipe_.page_size);
  call_.shape = {.batch = batch,
                 .tokens = recipe_.is_ragged ? q_offsets_.back() : queries,
                 .queries = queries,
                 .heads = recipe_.heads,
                 .kv_heads = recipe_.kv_heads,
                 .head_size = recipe_.head_size,
                 .pages = batch * pages_each,
                 .page_size = recipe_.page_size == 0 ? capacity : recipe_.page_size,
                 .pages_each = pages_each,
                 .back = recipe_.back,
                 .ahead = recipe_.ahead};
}

// A call has only the integers that it needs.
void AttentionInputs::make_integers() {
  const auto all_are = [](const std::vector<std::int32_t>& values, std::int64_t value) {
    return std::count(values.begin(), values.end(), value) == std::ssize(values);
  };
  if (recipe_.is_ragged) call_.q_offsets = {q_offsets_.data(), {1}};
  if (!all_are(kv_starts_, 0)) call_.kv_starts = {kv_starts_.data(), {1}};
  if (!all_are(kv_lens_, call_.shape.capacity())) call_.kv_lens = {kv_lens_.data(), {1}};
  page_table_.resize(call_.shape.pages);
  std::iota(page_table_.begin(), page_table_.end(), 0);
  if (recipe_.page_size == 0) return;
  shuffle(page_table_, layout_state_);
  call_.page_table = {page_table_.data(), {call_.shape.pages_each, 1}};
}

// The memory ends with the last element, so that a sanitizer sees any read past it.
void AttentionInputs::make(Role role, const std::array<std::int64_t, 4>& extents) {
  const auto one_in = [&](unsigned count) { return recipe_.layout != 0 && next_random(layout_state_) % count == 0; };
  std::array axes{3, 2, 1, 0};
  if (one_in(4)) std::swap(axes[1], axes[2]);
  if (one_in(4)) shuffle(axes, layout_state_);
  AttentionView& view = views_.at(static_cast<int>(role));
  std::int64_t size = 1, origin = 0;
  for (const int axis : axes) {
    const std::int64_t stride = size + (one_in(4) ? 1 : 0);
    const std::int64_t span = stride * std::max<std::int64_t>(extents.at(axis) - 1, 0);
    const bool is_flipped = one_in(16);
    view.strides.at(axis) = is_flipped ? -stride : stride;
    origin += is_flipped ? span : 0;
    size += span;
  }
  std::vector<std::byte>& memory = memory_.at(static_cast<int>(role));
  memory.assign(size * size_of(dtype_of(role)), unwritten);
  view.data = memory.data() + origin * size_of(dtype_of(role));
}

void AttentionInputs::fill(Role role, const Values& values) {
  const AttentionView& view = view_of(role);
  for (int index = 0; index < std::ssize(recipe_.sequences); ++index) {
    const SequenceRecipe& sequence = recipe_.sequences[index];
    const int first = role == Role::q ? sequence.tokens - sequence.queries : std::max(-sequence.start, 0);
    for (int position = first; position < sequence.tokens; ++position) {
      std::uint64_t state = 0;
      for (const int part : {static_cast<int>(role), sequence.text, position}) {
        state += part;
        state = next_random(state) * 0x9E3779B97F4A7C15U;
      }
      for (int head = 0; head < (role == Role::q ? recipe_.heads : recipe_.kv_heads); ++head) {
        const std::int64_t offset = offset_of(role, {index, position, head}, 0);
        for (int channel = 0; channel < recipe_.head_size; ++channel) {
          store_element(view.data, call_.dtype, offset + channel * view.strides[3], random_value(values, state));
        }
      }
    }
  }
}

std::int64_t AttentionInputs::offset_of(Role role, HeadIndex index, int channel) const {
  const SequenceRecipe& sequence = recipe_.sequences.at(index.sequence);
  if (role == Role::k || role == Role::v) {
    const AttentionShape& shape = call_.shape;
    const int slot = sequence.start + index.position;
    const int page = page_table_.at(index.sequence * shape.pages_each + slot / shape.page_size);
    return view_of(role).offset(page, slot % shape.page_size, index.head, channel);
  }
  const int query = index.position - (sequence.tokens - sequence.queries);
  return recipe_.is_ragged ? view_of(role).offset(0, q_offsets_[index.sequence] + query, index.head, channel)
                           : view_of(role).offset(index.sequence, query, index.head, channel);
}

float AttentionInputs::get(Role role, HeadIndex index, int channel) const {
  return load_element(view_of(role).data, dtype_of(role), offset_of(role, index, channel));
}

void AttentionInputs::set(Role role, HeadIndex index, int channel, float value) {
  store_element(view_of(role).data, dtype_of(role), offset_of(role, index, channel), value);
}

std::vector<std::byte> AttentionInputs::result_of(const Attention& attention) {
  std::vector<std::byte>& out = memory_[static_cast<int>(Role::out)];
  std::vector<std::byte>& lse = memory_[static_cast<int>(Role::lse)];
  std::fill(out.begin(), out.end(), unwritten);
  std::fill(lse.begin(), lse.end(), unwritten);
  attention(call_);
  std::vector<std::byte> result(out.size() + lse.size());
  std::copy(lse.begin(), lse.end(), std::copy(out.begin(), out.end(), result.begin()));
  return result;
}

std::vector<std::uint32_t> AttentionInputs::bits_at(int sequence, int position) const {
  std::vector<std::uint32_t> bits;
  for (int head = 0; head < recipe_.heads; ++head) {
    for (int channel = 0; channel < recipe_.head_size; ++channel) {
      bits.push_back(bits_of(get(Role::out, {sequence, position, head}, channel)));
    }
    bits.push_back(bits_of(get(Role::lse, {sequence, position, head})));
  }
  return bits;
}

}  // namespace samebit::cases
