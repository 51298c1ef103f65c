#include "support/row_trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "io/host_tensor.hpp"
#include "ops/host_matrix.hpp"
#include "samebit/memory.hpp"

namespace samebit::test {
namespace {

constexpr std::size_t guard = 256;
constexpr std::int64_t heads = 3, table_rows = 40;

/// Of the element that is `index` in the order of the last axis fastest.
std::int64_t offset_of(Tensor::Dims shape, Tensor::Dims strides, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) offset += index % shape[axis] * strides[axis];
  return offset;
}

float special_value(std::int64_t row, float ordinary, unsigned dice, DType dtype) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const bool is_f16 = dtype == DType::f16;
  const std::array values{std::ldexp(ordinary, static_cast<int>(dice % 24) - 16),
                          std::ldexp(ordinary, is_f16 ? -17 : -128),
                          std::round(ordinary / 2),
                          dice % 3 == 0 ? -infinity : 30 * ordinary,
                          std::ldexp(ordinary, is_f16 ? 13 : 125),
                          dice % 16 == 0 ? -std::numeric_limits<float>::quiet_NaN() : ordinary,
                          dice % 16 == 0 ? infinity : ordinary,
                          -infinity,
                          -0.0F};
  return values.at(row % values.size());
}

}  // namespace

std::string RowCase::text() const {
  return fmt::format("{} of {} {} x {} with {} optional tensors, layout {}{}{}{}", info_of(op).name, name_of(dtype),
                     shape_text(rows), n, with.size(), static_cast<int>(layout), in_place ? ", in place" : "",
                     special ? ", special" : "", broadcast ? ", broadcast" : "");
}

RowTrial::RowTrial(const RowCase& spec) : spec_(spec), extents_(RowCall(spec.op).extents) {
  const bool is_rope = spec.op == RowOp::rope, is_tables = spec.op == RowOp::rope_tables;
  if (!is_tables) extents_[RowAxis::cols] = spec.n;
  if (is_rope) extents_[RowAxis::heads] = heads;
  if (is_rope || is_tables) {
    extents_[RowAxis::pairs] = spec.pairs != 0 ? spec.pairs : spec.n / 2;
    extents_[RowAxis::table_rows] = is_rope ? table_rows : spec.rows.back();
  }
  for (const RowTensorInfo& info : info_of(spec.op).tensors) {
    if (info.is_optional && std::ranges::count(spec.with, info.slot) == 0) continue;
    Placed tensor{&info, info.types == RowTypes::integer ? DType::i32 : spec.dtype};
    for (const auto& [slot, dtype] : spec.types) tensor.dtype = slot == info.slot ? dtype : tensor.dtype;
    for (const RowAxis axis : info.axes) {
      if (axis != RowAxis::rows) {
        tensor.shape.push_back(extents_[axis]);
      } else {
        const bool is_shared = spec.broadcast && !info.is_output && info.slot != RowSlot::x;
        tensor.shape.assign(is_shared ? spec.rows.end() - 1 : spec.rows.begin(), spec.rows.end());
      }
    }
    if (spec.in_place && info.is_output) {
      const RowSlot input = info.slot == RowSlot::out ? RowSlot::x : RowSlot::residual;
      tensor = *std::ranges::find(tensors_, input, [](const Placed& other) { return other.info->slot; });
      tensor.info = &info;
    } else {
      place(tensor);
    }
    if (!info.is_output) fill(tensor);
    tensors_.push_back(tensor);
  }
}

void RowTrial::place(Placed& tensor) {
  const RowLayout layout = spec_.layout;
  const std::size_t rank = tensor.shape.size();
  tensor.strides.resize(rank);
  std::int64_t span = layout == RowLayout::reversed ? 2 : 1, origin = layout == RowLayout::gapped ? 1 : 0;
  for (std::size_t step = 0; step < rank; ++step) {
    const std::size_t axis = layout == RowLayout::by_column ? step : rank - 1 - step;
    const std::int64_t extent = std::max<std::int64_t>(tensor.shape[axis], 1);
    tensor.strides[axis] = layout == RowLayout::reversed ? -span : span;
    if (layout == RowLayout::reversed) origin += (extent - 1) * span;
    span = span * extent + (layout == RowLayout::gapped ? 3 : 0);
  }
  tensor.first_byte = round_up(memory_.size(), guard) + guard;
  tensor.origin = tensor.first_byte + origin * size_of(tensor.dtype);
  memory_.resize(tensor.first_byte + (span + 1) * size_of(tensor.dtype) + guard, poison);
}

void RowTrial::fill(const Placed& tensor) {
  const RowSlot slot = tensor.info->slot;
  std::mt19937_64 random(static_cast<int>(slot));
  const RowView view{&memory_[tensor.origin], tensor.dtype};
  const std::int64_t count = element_count(tensor.shape).value_or(0);
  for (std::int64_t index = 0; index < count; ++index) {
    const std::int64_t offset = offset_of(tensor.shape, tensor.strides, index);
    const std::uint64_t dice = random();
    const float share = static_cast<float>(dice >> 40U) * 0x1p-24F;
    if (tensor.info->types == RowTypes::integer) {
      const std::int64_t limit = slot == RowSlot::tokens ? spec_.n + 1 : (slot == RowSlot::top_ks ? 8 : table_rows);
      const bool any_bits = slot == RowSlot::seeds || (spec_.special && index % 3 == 2);
      store_integer(view, offset, static_cast<std::int64_t>(any_bits ? dice : dice % limit));
    } else if (slot == RowSlot::temperatures || slot == RowSlot::top_ps || slot == RowSlot::frequencies) {
      store_element(view.data, view.dtype, offset, index % 4 == 3 ? 0 : share);
    } else if (spec_.any_bits && slot == RowSlot::x && index % 2 == 1) {
      store_element(view.data, view.dtype, offset, float_of(static_cast<std::uint32_t>(dice)));
    } else {
      const bool is_special = spec_.special && (slot == RowSlot::x || slot == RowSlot::residual);
      const float ordinary = 8 * share - 4;
      store_element(
          view.data, view.dtype, offset,
          is_special ? special_value(index / spec_.n, ordinary, static_cast<unsigned>(dice), view.dtype) : ordinary);
    }
  }
}

OwnedRowArguments RowTrial::at(const std::byte* base) const {
  OwnedRowArguments arguments(spec_.op);
  for (const auto& [setting, value] : spec_.settings) arguments.settings[setting] = value;
  for (const Placed& tensor : tensors_) {
    arguments.tensors[tensor.info->slot].emplace(base + tensor.origin, tensor.dtype, tensor.shape, tensor.strides);
  }
  return arguments;
}

std::vector<std::byte> RowTrial::expected() const {
  std::vector<std::byte> memory = memory_;
  RowCall call(spec_.op);
  call.settings = at(memory.data()).settings;
  call.extents = extents_;
  const std::int64_t rows = element_count(spec_.rows).value_or(0);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const Placed& tensor : tensors_) {
      const bool has_rows = tensor.info->axes.front() == RowAxis::rows;
      const std::size_t leading = has_rows ? tensor.shape.size() + 1 - tensor.info->axes.size() : 0;
      const std::int64_t offset = offset_of(Tensor::Dims(tensor.shape).first(leading), tensor.strides, row);
      RowView view{&memory[tensor.origin + offset * size_of(tensor.dtype)], tensor.dtype};
      std::copy(tensor.strides.begin() + static_cast<int>(leading), tensor.strides.end(),
                &view.strides[has_rows ? 1 : 0]);
      call.tensors[tensor.info->slot] = view;
    }
    reference_row_op(call, spec_.rows.empty() ? 0 : row % spec_.rows.back(), 1);
  }
  return memory;
}

std::vector<std::byte> RowTrial::run(const Device& device, const std::string& schedule) const {
  Memory on_device(device, memory_.size());
  on_device.upload(memory_);
  const OwnedRowArguments arguments = at(on_device.data());
  RowQuery query(device);
  call_publicly(query, arguments, {.schedule = schedule});
  const std::size_t bytes = query.workspace_bytes();
  const Memory workspace(device, std::max<std::size_t>(bytes, 1));
  call_publicly(device, arguments, {.schedule = schedule, .workspace = {workspace.data(), bytes}});
  std::vector<std::byte> found(memory_.size());
  on_device.download(found);
  return found;
}

std::vector<std::string> RowTrial::schedules(const Device& device) const {
  const Memory on_device(device, memory_.size());
  RowQuery query(device);
  call_publicly(query, at(on_device.data()));
  return query.schedules();
}

std::string RowTrial::difference(const std::vector<std::byte>& found, const std::vector<std::byte>& right) const {
  const std::size_t byte = std::mismatch(found.begin(), found.end(), right.begin()).first - found.begin();
  if (byte == found.size()) return {};
  const Placed* holder = &tensors_.front();
  for (const Placed& tensor : tensors_) holder = tensor.first_byte <= byte ? &tensor : holder;
  const int size = std::min(size_of(holder->dtype), 4);
  const DType word = size == 4 ? DType::f32 : DType::f16;
  const auto index = static_cast<std::int64_t>(byte / size);
  return fmt::format("{}: at offset {} of {}, whose strides are {}, {:#x} should be {:#x}", spec_.text(),
                     (index * size - static_cast<std::int64_t>(holder->origin)) / size_of(holder->dtype),
                     holder->info->name, shape_text(holder->strides), element_bits(found.data(), word, index),
                     element_bits(right.data(), word, index));
}

void call_publicly(RowDestination on, const OwnedRowArguments& arguments, const RowOptions& options) {
  using enum RowSlot;
  const auto& maybe = arguments.tensors;
  const auto get = [&](RowSlot slot) { return maybe[slot].value(); };
  const auto real = [&](RowSetting setting) { return static_cast<float>(arguments.settings[setting]); };
  const auto is_set = [&](RowSetting setting) { return arguments.settings[setting] != 0; };
  switch (arguments.op) {
    case RowOp::rms_norm:
      if (!maybe[residual]) return rms_norm(on, get(x), maybe[weight], get(out), real(RowSetting::eps), options);
      return add_rms_norm(on, get(x), get(residual), maybe[weight], get(out), maybe[residual_out],
                          real(RowSetting::eps), options);
    case RowOp::layer_norm:
      return layer_norm(on, get(x), maybe[weight], maybe[bias], get(out), real(RowSetting::eps), options);
    case RowOp::softmax:
      return softmax(on, get(x), get(out), options);
    case RowOp::log_softmax:
      return log_softmax(on, get(x), get(out), options);
    case RowOp::log_prob:
      return log_prob(on, get(x), get(tokens), get(out), options);
    case RowOp::sum:
      return sum(on, get(x), get(out), options);
    case RowOp::mean:
      return mean(on, get(x), get(out), options);
    case RowOp::silu_mul:
      return silu_mul(on, get(x), get(up), get(out), options);
    case RowOp::gelu:
      return gelu(on, get(x), get(out), is_set(RowSetting::tanh) ? Approximate::tanh : Approximate::none, options);
    case RowOp::pointwise:
      return pointwise(on, static_cast<Function>(arguments.settings[RowSetting::function]), get(x), maybe[factor],
                       get(out), options);
    case RowOp::rope:
      return rope(on, get(x), get(cos), get(sin), maybe[positions], get(out),
                  is_set(RowSetting::interleaved) ? RopePairs::interleaved : RopePairs::halves, options);
    case RowOp::rope_tables:
      return rope_tables(on, get(cos), get(sin), real(RowSetting::base), maybe[frequencies], options);
    case RowOp::sample:
      return sample(
          on, get(x), get(out),
          {real(RowSetting::temperature), static_cast<std::int64_t>(arguments.settings[RowSetting::top_k]),
           real(RowSetting::top_p), maybe[seeds], maybe[positions], maybe[temperatures], maybe[top_ks], maybe[top_ps]},
          options);
  }
}

}  // namespace samebit::test
