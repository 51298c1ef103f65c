#include "rows/row_case.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "device/executable.hpp"
#include "schedules/row_ops.hpp"

namespace samebit::test {
namespace {

constexpr std::byte poison{0xFF};
constexpr std::int64_t guard_bytes = 64;

using Random = std::mt19937_64;

template <class Value>
Value one_of(Random& random, std::initializer_list<Value> values) {
  return values.begin()[random() % values.size()];
}

float with_exponent(Random& random, int least, int greatest) {
  const auto bits = static_cast<std::uint32_t>(random());
  return float_of((bits & 0x807FFFFFU) | (127 + least + static_cast<int>(random() % (greatest - least + 1))) << 23);
}

float real_value(const RowRecipe& recipe, RowSlot slot, std::int64_t row, Random& random) {
  const float nan = float_of(0x7FC00000), infinity = float_of(0x7F800000);
  if (slot == RowSlot::temperatures)
    return one_of(random, {0.7F, 1.0F, 1.0F, 2.5F, 30.0F, 0.01F, 0.0F, -1.0F, nan, infinity});
  if (slot == RowSlot::top_ps) return one_of(random, {0.9F, 0.5F, 0.99F, 0.1F, 1.0F, 0.0F, -1.0F, nan});
  if (recipe.values == RowValues::wide) return with_exponent(random, -127, row % 2 == 0 ? 127 : -55);
  if (recipe.values == RowValues::coarse)
    return one_of(random, {-1.5F, -0.0F, 0.0F, 0.25F, -3.0F, row % 2 == 0 ? 0.5F : -0.5F});
  if (recipe.values == RowValues::special && row % 6 == 5) return with_exponent(random, -127, -125);
  if (recipe.values == RowValues::special && (row % 6 == 4 || random() % (recipe.cols / 2 + 2) == 0)) {
    return std::array{-infinity, nan, infinity, -nan, -infinity}.at(row % 6);
  }
  return with_exponent(random, -3, 1);
}

std::int64_t integer_value(const RowRecipe& recipe, RowSlot slot, Random& random) {
  if (slot == RowSlot::seeds) return static_cast<std::int64_t>(random());
  const std::int64_t end = std::max<std::int64_t>(recipe.op == RowOp::rope ? recipe.table_rows : recipe.cols, 1);
  if (random() % 4 == 0) return one_of<std::int64_t>(random, {-1, 0, end, end - 1, 1L << 32, -(1L << 32), 1L << 31});
  return static_cast<std::int64_t>(random() % (slot == RowSlot::top_ks ? std::min<std::int64_t>(end, 60) : end));
}

DType type_of(const RowRecipe& recipe, const RowTensorInfo& tensor) {
  if (recipe.types.contains(tensor.slot)) return recipe.types.at(tensor.slot);
  return tensor.types == RowTypes::integer ? DType::i32 : recipe.dtype;
}

void fill(const RowRecipe& recipe, const RowTensorInfo& tensor, const RowCall& call) {
  const RowView& view = call[tensor.slot];
  std::array<std::int64_t, 3> shape{1, 1, 1};
  std::ranges::transform(tensor.axes, shape.begin(), [&](RowAxis axis) { return call.extents[axis]; });
  // The golden hashes depend on this step, so it does not follow the number of slots.
  Random random(recipe.seed * 16 + static_cast<int>(tensor.slot));
  for (std::int64_t index = 0; index < shape[0] * shape[1] * shape[2]; ++index) {
    const std::int64_t first = index / shape[2] / shape[1];
    const std::int64_t offset = view.offset(first, index / shape[2] % shape[1], index % shape[2]);
    if (is_real(view.dtype)) {
      // Not store_element, which would give every NaN one sign.
      const float value = real_value(recipe, tensor.slot, tensor.axes.size() > 1 ? first : 0, random);
      const int size = size_of(view.dtype);
      const std::uint32_t bits = encode(view.dtype, value) | (bits_of(value) >> 31 << (8 * size - 1));
      std::memcpy(static_cast<std::byte*>(view.data) + offset * size, &bits, size);
    } else {
      store_integer(view, offset, integer_value(recipe, tensor.slot, random));
    }
  }
}

}  // namespace

RowCase::RowCase(const RowRecipe& recipe) : call(recipe.op) {
  call.extents = {{recipe.rows, recipe.heads, recipe.cols, recipe.table_rows, recipe.pairs}};
  for (const auto& [setting, value] : recipe.settings) call.settings[setting] = value;
  ByKey<RowSlot, std::int64_t, row_slot_count> origins;
  std::int64_t end = guard_bytes;
  for (const RowTensorInfo& tensor : info_of(recipe.op).tensors) {
    const bool is_needed =
        recipe.op == RowOp::sample && (tensor.slot == RowSlot::seeds || tensor.slot == RowSlot::positions);
    if (tensor.is_optional && !recipe.with_optional && !is_needed) continue;
    RowView view{.dtype = type_of(recipe, tensor)};
    const auto last = static_cast<int>(tensor.axes.size()) - 1;
    const std::int64_t run = call.extents[tensor.axes[last]] * std::abs(recipe.step);
    view.strides.at(last) = recipe.step;
    std::int64_t elements = run + recipe.gap;
    for (int axis = last - 1; axis >= 0; --axis) {
      view.strides.at(axis) = elements;
      elements *= call.extents[tensor.axes[axis]];
    }
    origins[tensor.slot] = end + (recipe.gap + (recipe.step < 0 ? run + recipe.step : 0)) * size_of(view.dtype);
    end = round_up(end + elements * size_of(view.dtype), guard_bytes) + guard_bytes;
    call.tensors[tensor.slot] = view;
  }
  memory_.assign(end, poison);
  for (const RowTensorInfo& tensor : info_of(recipe.op).tensors) {
    if (auto& view = call.tensors[tensor.slot]) view->data = memory_.data() + origins[tensor.slot];
    if (call.has(tensor.slot) && !tensor.is_output) fill(recipe, tensor, call);
  }
  if (recipe.in_place) call.tensors[RowSlot::out] = call.tensors[RowSlot::x];
  if (recipe.in_place && call.has(RowSlot::residual)) call.tensors[RowSlot::residual_out] = call[RowSlot::residual];
  check_row_call(call);
}

float RowCase::get(RowSlot slot, std::int64_t i, std::int64_t j, std::int64_t k) const {
  const RowView& view = call[slot];
  if (is_real(view.dtype)) return load_element(view.data, view.dtype, view.offset(i, j, k));
  return static_cast<float>(load_integer(view, view.offset(i)));
}

void RowCase::set(RowSlot slot, float value, std::int64_t i, std::int64_t j) const {
  const RowView& view = call[slot];
  if (is_real(view.dtype)) return store_element(view.data, view.dtype, view.offset(i, j), value);
  store_integer(view, view.offset(i), static_cast<std::int64_t>(value));
}

RowCall RowCase::moved_to(std::byte* base) const {
  RowCall moved = call;
  for (std::optional<RowView>& view : moved.tensors.values) {
    if (view) view->data = base + (static_cast<const std::byte*>(view->data) - memory_.data());
  }
  return moved;
}

std::vector<std::byte> RowCase::by_reference() const {
  std::vector<std::byte> memory = memory_;
  reference_row_op(moved_to(memory.data()));
  return memory;
}

std::vector<std::byte> RowCase::by_schedule(Backend& device, const Executable& kernels, std::size_t workspace) const {
  const Buffer buffer = device.allocate(memory_.size() + workspace);
  device.upload(buffer.get(), memory_.data(), memory_.size());
  std::byte* scratch = workspace == 0 ? nullptr : buffer.get() + memory_.size();
  if (scratch != nullptr) device.fill(scratch, poison, workspace);
  kernels.launch(gpu_row_arguments(moved_to(buffer.get()), scratch), device.own_stream());
  std::vector<std::byte> memory(memory_.size());
  device.download(memory.data(), buffer.get(), memory.size());
  return memory;
}

std::string RowCase::difference(const std::vector<std::byte>& found, const std::vector<std::byte>& wanted) const {
  const std::size_t byte = (std::mismatch(found.begin(), found.end(), wanted.begin()).first - found.begin());
  if (byte == found.size()) return {};
  const std::size_t word = byte / 4 * 4;
  std::uint32_t found_word = 0, wanted_word = 0;
  std::memcpy(&found_word, &found[word], 4);
  std::memcpy(&wanted_word, &wanted[word], 4);
  const RowTensorInfo& last = info_of(call.op).tensors[info_of(call.op).tensors.size() - 1];
  const RowSlot output = call.has(RowSlot::out) ? RowSlot::out : last.slot;
  return fmt::format("the word {} bytes after the output's start is {:#x}, and should be {:#x}",
                     memory_.data() + word - static_cast<const std::byte*>(call[output].data), found_word, wanted_word);
}

}  // namespace samebit::test
