#include "support/attention_trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>

#include "backends/cpu/threads.hpp"
#include "ops/arithmetic.hpp"
#include "ops/context.hpp"

namespace samebit::test {
namespace {

constexpr std::size_t guard_bytes = 4096;
constexpr std::int64_t pool_size = 1 << 16, spare_slots = 5, spare_pages = 2;

Placement typed(Placement placement, DType dtype) {
  placement.dtype = dtype;
  return placement;
}

std::byte* element_at(const AttentionView& view, DType dtype, std::int64_t offset) {
  return static_cast<std::byte*>(view.data) + offset * size_of(dtype);
}

ArrangedTensor of_tokens(const AttentionCase& spec, const Placement& placement, std::optional<std::int64_t> batch,
                         std::int64_t tokens, std::int64_t heads) {
  const auto [outer, inner] = spec.head_major ? std::pair(heads, tokens) : std::pair(tokens, heads);
  ArrangedTensor tensor{{typed(placement, spec.dtype), {batch.value_or(1), outer}, inner, spec.head_size, guard_bytes},
                        spec.head_major ? std::vector{0, 2, 1, 3} : std::vector{0, 1, 2, 3}};
  if (!batch) tensor.axes.erase(tensor.axes.begin());
  return tensor;
}

/// A list, or with `cols` a table.
ArrangedTensor of_integers(const Placement& placement, const std::vector<std::int32_t>& values, std::int64_t cols = 0) {
  const std::int64_t width = std::max<std::int64_t>(cols, 1);
  GuardedTensor stored(typed(placement, DType::i32), {}, std::ssize(values) / width, width, guard_bytes);
  for (std::int64_t index = 0; index < std::ssize(values); ++index)
    stored.set(0, index / width, index % width, values[index]);
  return {std::move(stored), cols == 0 ? std::vector{0} : std::vector{0, 1}};
}

void fill_unused(GuardedTensor& tensor, Unused unused) {
  if (unused == Unused::nan) return;
  const bool is_half = tensor.dtype() == DType::f16;
  if (unused == Unused::ordinary) return fill(tensor, {.half_range = is_half});
  const float value =
      unused == Unused::infinity ? std::numeric_limits<float>::infinity() : (is_half ? 65504 : 0x1p127F);
  const std::array both_signs{encode(tensor.dtype(), value), encode(tensor.dtype(), -value)};
  for (std::int64_t matrix = 0; matrix < tensor.matrices(); ++matrix) {
    for (std::int64_t row = 0; row < tensor.rows(); ++row) {
      for (std::int64_t col = 0; col < tensor.cols(); ++col) tensor.set(matrix, row, col, both_signs.at(col / 3 % 2));
    }
  }
}

AttentionOptions options_of(const AttentionCase& spec, const PlacedTensors& tensors, const std::string& schedule) {
  return {.causal = spec.causal,
          .window = spec.window,
          .scale = spec.scale,
          .contract = spec.contract,
          .sequences = tensors.sequences(spec.max_queries),
          .lse = tensors.find("lse"),
          .schedule = schedule};
}

}  // namespace

AttentionCase AttentionCase::with(std::vector<TestSequence> others) const {
  AttentionCase changed = *this;
  changed.sequences = std::move(others);
  return changed;
}

std::string AttentionCase::text() const {
  constexpr std::size_t most_shown = 8;
  std::string text = fmt::format("{} {}/{} heads of {}, {} values, (keys, queries, start)", name_of(dtype), heads,
                                 kv_heads, head_size, name_of(values));
  for (const TestSequence& each : std::span(sequences).first(std::min(sequences.size(), most_shown)))
    text += fmt::format(" ({}, {}, {})", each.keys, each.queries, each.start);
  if (sequences.size() > most_shown) text += fmt::format(" of {}", sequences.size());
  for (const auto& [is_set, word] : {std::pair<bool, std::string>{!contract.empty(), contract},
                                     {causal, "causal"},
                                     {window != 0, fmt::format("window={}", window)},
                                     {scale.has_value(), fmt::format("scale={}", scale.value_or(0))},
                                     {page_size != 0, fmt::format("page_size={}", page_size)},
                                     {packed, fmt::format("packed max_queries={}", max_queries)},
                                     {bare, "bare"},
                                     {head_major, "head_major"},
                                     {unused != Unused::nan, fmt::format("unused={}", static_cast<int>(unused))},
                                     {alter != nullptr, "altered"}}) {
    if (is_set) text += ' ' + word;
  }
  for (const auto& [name, each] : {std::pair{"q", &q}, {"k", &k}, {"v", &v}, {"out", &out}}) {
    if (each->step == 1 && each->gap == 0 && each->offset == 0 && each->run_order == 1 && !each->transposed) continue;
    text += fmt::format(" {}(step={} gap={} offset={} order={} transposed={})", name, each->step, each->gap,
                        each->offset, each->run_order, each->transposed);
  }
  return text;
}

Tensor ArrangedTensor::at(const std::byte* base) const {
  const Tensor whole = stored.at(base);
  Extents shape, strides;
  for (const int axis : axes) {
    shape.push_back(whole.shape()[axis]);
    strides.push_back(whole.strides()[axis]);
  }
  return {whole.data(), whole.dtype(), shape, strides};
}

AttentionView ArrangedTensor::view(int rank) const {
  const Tensor tensor = at(stored.bytes().data());
  AttentionView view{tensor.data()};
  std::ranges::copy(tensor.strides(), view.strides.begin() + rank - tensor.rank());
  return view;
}

NamedTensors only(const NamedTensors& tensors, const std::vector<std::string>& names) {
  NamedTensors chosen;
  for (const std::string& name : names) {
    if (tensors.contains(name)) chosen.insert(*tensors.find(name));
  }
  return chosen;
}

PlacedTensors::PlacedTensors(const Device& device, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    Memory memory(device, tensor.stored.bytes().size());
    const Tensor placed = tensor.at(memory.data());
    placed_.emplace(name, std::pair(std::move(memory), placed));
  }
  upload(tensors);
}

std::optional<Tensor> PlacedTensors::find(const std::string& name) const {
  return placed_.contains(name) ? std::optional(placed_.at(name).second) : std::nullopt;
}

Sequences PlacedTensors::sequences(std::int64_t max_queries) const {
  return {find("kv_lens"), find("kv_starts"), find("page_table"), find("q_offsets"), max_queries};
}

void PlacedTensors::upload(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) placed_.at(name).first.upload(tensor.stored.bytes());
}

void PlacedTensors::download(NamedTensors& tensors) const {
  for (auto& [name, tensor] : tensors) placed_.at(name).first.download(tensor.stored.bytes());
}

std::string PlacedTensors::difference(const NamedTensors& expected) const {
  std::string text;
  for (const auto& [name, tensor] : expected) {
    std::vector<std::byte> bytes(tensor.stored.bytes().size());
    placed_.at(name).first.download(bytes);
    const std::string found = tensor.stored.difference(bytes);
    if (!found.empty()) text += fmt::format("{} {}: {}. ", name, tensor.stored.text(), found);
  }
  return text;
}

std::string disagreement(const QueryBits& first, const QueryBits& second, std::int64_t shared) {
  std::int64_t common = 0;
  for (const auto& [query, bits] : first) {
    const auto other = second.find(query);
    if (other == second.end()) continue;
    ++common;
    // One may lack the lse at the end.
    if (bits.starts_with(other->second) || other->second.starts_with(bits)) continue;
    return fmt::format("position {} of sequence {} differs from byte {} of {}", query.second, query.first,
                       std::ranges::mismatch(bits, other->second).in1 - bits.begin(), bits.size());
  }
  return common == shared ? "" : fmt::format("{} queries are in both, not {}", common, shared);
}

AttentionTrial::AttentionTrial(AttentionCase spec)
    : spec_(std::move(spec)), pool_({.dtype = spec_.dtype}, {}, 1, pool_size + spec_.head_size, 0) {
  // Special values are rare enough to spare most heads of a short sequence.
  fill(pool_, {.values = spec_.values, .half_range = spec_.dtype == DType::f16, .left = true, .summands = 4096});
  std::int64_t capacity = spec_.capacity;
  integers_.q_offsets = {0};
  for (const TestSequence& each : spec_.sequences) {
    integers_.kv_lens.push_back(static_cast<std::int32_t>(each.start + each.keys));
    integers_.kv_starts.push_back(static_cast<std::int32_t>(each.start));
    integers_.q_offsets.push_back(static_cast<std::int32_t>(integers_.q_offsets.back() + each.queries));
    if (spec_.capacity == 0) capacity = std::max(capacity, each.start + each.keys + (spec_.bare ? 0 : spare_slots));
  }
  const std::int64_t batch = std::ssize(spec_.sequences);
  const std::int64_t tokens = spec_.packed ? integers_.q_offsets.back() : spec_.sequences.front().queries;
  const std::int64_t reach = spec_.window == 0 ? unlimited_reach : std::min(spec_.window - 1, unlimited_reach);
  shape_ = {.batch = batch,
            .tokens = tokens,
            .queries = spec_.max_queries == 0 ? tokens : std::min(tokens, spec_.max_queries),
            .heads = spec_.heads,
            .kv_heads = spec_.kv_heads,
            .head_size = spec_.head_size,
            .pages = batch,
            .page_size = capacity,
            .back = reach,
            .ahead = spec_.causal ? 0 : reach};
  if (spec_.page_size != 0) number_pages();

  const AttentionView q = tensors_.emplace("q", like_q(spec_.q, spec_.heads)).first->second.view(4);
  for_each_query([&](int id, std::int64_t position, std::int64_t first, std::int64_t second) {
    write_token("q", q, q.offset(first, second), spec_.heads, id, position);
  });
  for (const char* name : {"k", "v"}) tensors_.emplace(name, cache(name, /*has_new_tokens=*/true));
  tensors_.emplace("out", like_q(spec_.out, spec_.heads));
  if (!spec_.bare) {
    const GuardedTensor lse(typed(spec_.out, DType::f32), {spec_.packed ? 1 : batch}, tokens, spec_.heads, guard_bytes);
    tensors_.emplace("lse", ArrangedTensor{lse, spec_.packed ? std::vector{1, 2} : std::vector{0, 1, 2}});
  }

  SequenceIntegers given = integers_;
  if (spec_.bare) given.kv_lens = given.kv_starts = {};
  if (!spec_.packed) given.q_offsets = {};
  if (spec_.alter) spec_.alter(given);
  const auto add = [&](const char* name, const std::vector<std::int32_t>& values, std::int64_t cols = 0) {
    if (!values.empty()) tensors_.emplace(name, of_integers(spec_.integers, values, cols));
  };
  add("kv_lens", given.kv_lens);
  add("kv_starts", given.kv_starts);
  add("q_offsets", given.q_offsets);
  add("page_table", given.page_table, shape_.pages_each);
}

// Unless the capacity is given, the entries past a sequence's end share a page without tokens.
void AttentionTrial::number_pages() {
  shape_.pages_each = ceil_div(shape_.page_size, spec_.page_size);
  shape_.page_size = spec_.page_size;
  shape_.pages = spare_pages;
  for (const std::int64_t length : integers_.kv_lens) {
    for (std::int64_t page = 0; page < shape_.pages_each; ++page) {
      const bool is_own = spec_.capacity != 0 || page * spec_.page_size < length;
      integers_.page_table.push_back(is_own ? static_cast<std::int32_t>(shape_.pages++) : 0);
    }
  }
  std::vector<std::int32_t> order(shape_.pages);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(shape_.pages));
  for (std::int32_t& page : integers_.page_table) page = order[page];
}

ArrangedTensor AttentionTrial::like_q(const Placement& placement, std::int64_t heads) const {
  const bool has_batch = !spec_.packed && !(spec_.bare && shape_.batch == 1);
  return of_tokens(spec_, placement, has_batch ? std::optional(shape_.batch) : std::nullopt, shape_.tokens, heads);
}

ArrangedTensor AttentionTrial::cache(const std::string& name, bool has_new_tokens) const {
  const bool has_pages = !spec_.bare || shape_.pages > 1 || spec_.packed;
  ArrangedTensor tensor =
      of_tokens(spec_, name == "k" ? spec_.k : spec_.v, has_pages ? std::optional(shape_.pages) : std::nullopt,
                shape_.page_size, spec_.kv_heads);
  fill_unused(tensor.stored, spec_.unused);
  const AttentionView view = tensor.view(4);
  for (std::int64_t index = 0; index < shape_.batch; ++index) {
    const auto [keys, queries, start, id] = spec_.sequences[index];
    const std::int64_t end = std::min(start + keys - (has_new_tokens ? 0 : queries), shape_.capacity());
    for (std::int64_t slot = std::max<std::int64_t>(start, 0); slot < end; ++slot) {
      const std::int64_t page =
          spec_.page_size == 0 ? index : integers_.page_table[index * shape_.pages_each + slot / shape_.page_size];
      write_token(name, view, view.offset(page, slot % shape_.page_size), spec_.kv_heads, id, slot - start);
    }
  }
  return tensor;
}

NamedTensors AttentionTrial::before_appending() const {
  return {{"new_k", new_tokens("k", spec_.q)},
          {"new_v", new_tokens("v", spec_.out)},
          {"k", cache("k", /*has_new_tokens=*/false)},
          {"v", cache("v", /*has_new_tokens=*/false)}};
}

ArrangedTensor AttentionTrial::new_tokens(const std::string& cache, const Placement& placement) const {
  ArrangedTensor tensor = like_q(placement, spec_.kv_heads);
  // Padding differs from the cache's, so that it shows if it is appended.
  fill_unused(tensor.stored, Unused::huge);
  const AttentionView view = tensor.view(4);
  for_each_query([&](int id, std::int64_t position, std::int64_t first, std::int64_t second) {
    write_token(cache, view, view.offset(first, second), spec_.kv_heads, id, position);
  });
  return tensor;
}

void AttentionTrial::write_token(const std::string& name, const AttentionView& view, std::int64_t offset,
                                 std::int64_t heads, int id, std::int64_t position) const {
  const std::size_t size = size_of(spec_.dtype);
  const std::int64_t run = view.strides[3] == 1 ? spec_.head_size : 1;
  for (std::int64_t head = 0; head < heads; ++head) {
    const std::uint64_t first = mix(mix(mix(mix(name.front()) + id) + position) + head) % pool_size;
    for (std::int64_t channel = 0; channel < spec_.head_size; channel += run) {
      std::memcpy(element_at(view, spec_.dtype, offset + view.offset(0, 0, head, channel)),
                  &pool_.bytes()[(first + channel) * size], run * size);
    }
  }
}

void AttentionTrial::for_each_query(
    const std::function<void(int, std::int64_t, std::int64_t, std::int64_t)>& visit) const {
  for (std::int64_t index = 0; index < shape_.batch; ++index) {
    const auto [keys, queries, start, id] = spec_.sequences[index];
    for (std::int64_t query = std::max<std::int64_t>(queries - keys, 0); query < queries; ++query)
      visit(id, keys - queries + query, spec_.packed ? 0 : index,
            query + (spec_.packed ? integers_.q_offsets[index] : 0));
  }
}

AttentionCall AttentionTrial::call_on(const NamedTensors& tensors) const {
  const auto view = [&](const std::string& name, int rank) {
    const NamedTensors& holder = tensors.contains(name) ? tensors : tensors_;
    return holder.contains(name) ? std::optional(holder.at(name).view(rank)) : std::nullopt;
  };
  return {.shape = shape_,
          .dtype = spec_.dtype,
          .q = *view("q", 4),
          .out = *view("out", 4),
          .k = *view("k", 4),
          .v = *view("v", 4),
          .lse = view("lse", 3),
          .q_offsets = view("q_offsets", 1),
          .kv_starts = view("kv_starts", 1),
          .kv_lens = view("kv_lens", 1),
          .page_table = view("page_table", 2),
          .scale = spec_.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(spec_.head_size))))};
}

NamedTensors AttentionTrial::expected(const Device& device) const {
  NamedTensors outputs = only(tensors_, {"out", "lse"});
  AttentionCall call = call_on(outputs);
  call.arithmetic = resolve_arithmetic(context_of(device), {spec_.dtype, spec_.dtype, spec_.contract});
  for (std::int64_t index = 0; index < shape_.batch; ++index) {
    const AttentionSequence sequence(call, index);
    cpu::for_each_task(cpu::count_threads(), sequence.queries * spec_.heads, [&](std::int64_t task) {
      reference_attention(sequence, task / spec_.heads, task % spec_.heads);
    });
  }
  return outputs;
}

QueryBits AttentionTrial::bits_of(const NamedTensors& outputs) const {
  const AttentionCall call = call_on(outputs);
  QueryBits all;
  for_each_query([&](int id, std::int64_t position, std::int64_t first, std::int64_t second) {
    std::string& bits = all[{id, position}] = {};
    const auto take = [&](const AttentionView& view, DType dtype, std::int64_t head, std::int64_t channel) {
      bits.append(reinterpret_cast<const char*>(element_at(view, dtype, view.offset(first, second, head, channel))),
                  size_of(dtype));
    };
    for (std::int64_t head = 0; head < spec_.heads; ++head) {
      for (int channel = 0; channel < spec_.head_size; ++channel) take(call.out, spec_.dtype, head, channel);
    }
    for (std::int64_t head = 0; call.lse && head < spec_.heads; ++head) take(*call.lse, DType::f32, head, 0);
  });
  return all;
}

PlacedAttention::PlacedAttention(const Device& device, const AttentionTrial& trial, const std::string& schedule)
    : tensors(device, trial.tensors()),
      device_(device),
      trial_(trial),
      options_(options_of(trial.spec(), tensors, schedule)),
      workspace_(device, guard_bytes + attention_workspace_bytes(device, tensors["q"], tensors["k"], tensors["v"],
                                                                 tensors["out"], options_)) {
  workspace_.upload(std::vector(workspace_.size(), poison));
  options_.workspace = {workspace_.data(), workspace_.size() - guard_bytes};
}

void PlacedAttention::run(Stream stream) {
  options_.stream = stream;
  attention(device_, tensors["q"], tensors["k"], tensors["v"], tensors["out"], options_);
}

std::vector<std::string> PlacedAttention::schedules() const {
  return attention_schedules(device_, tensors["q"], tensors["k"], tensors["v"], tensors["out"], options_);
}

std::string PlacedAttention::difference(const NamedTensors& expected) const {
  std::vector<std::byte> guard(guard_bytes);
  workspace_.download(guard, options_.workspace.size());
  return tensors.difference(expected) +
         (guard == std::vector(guard_bytes, poison) ? "" : "Memory past the workspace was written.");
}

QueryBits PlacedAttention::bits() const {
  NamedTensors outputs = only(trial_.tensors(), {"out", "lse"});
  tensors.download(outputs);
  return trial_.bits_of(outputs);
}

}  // namespace samebit::test
