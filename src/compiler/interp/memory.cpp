#include <algorithm>
#include <cstring>
#include <utility>

#include "compiler/interp/machine.hpp"

namespace samebit::interp {
namespace {

using ir::Fault;

/// One lane's access.
using Vector = std::array<Word, 4>;

std::byte* bytes_of(Vector& vector) { return reinterpret_cast<std::byte*>(vector.data()); }

}  // namespace

void Machine::locate(Warp& warp, const ir::SharedRef& ref, int alignment, Lanes& offsets) {
  const ir::Region& region = kernel_.regions[ref.region];
  const Word stage = uniform(warp, ref.stage) * region.stage_bytes();
  evaluate(warp, *ref.offset, offsets);
  Word low_bits = kernel_.region_offsets[ref.region];
  for (Word& offset : offsets.spread()) {
    offset += stage;
    low_bits |= offset;
  }
  if (low_bits % alignment != 0)
    findings_.add(Fault::misaligned, region.name, "an access needs {}-byte alignment", alignment);
}

void Machine::locate(Warp& warp, const ir::GlobalRef& ref, int bytes, GlobalLanes& lanes) {
  const ir::GlobalTensor& tensor = interface_.tensors[ref.tensor];
  lanes.inside = warp.mask;
  if (ref.condition) {
    Lanes holds;
    evaluate(warp, **ref.condition, holds);
    for (int lane = 0; lane < warp_size; ++lane) lanes.inside &= ~(static_cast<Mask>(holds[lane] == 0) << lane);
  }
  for (std::size_t axis = 0; axis < lanes.coordinates.size(); ++axis) {
    Lanes& coordinate = lanes.coordinates[axis];
    coordinate.set(0);
    if (axis >= ref.coordinates.size()) continue;
    evaluate(warp, *ref.coordinates[axis], coordinate);
    const auto end = static_cast<Word>(std::max(uniform(warp, ref.ends[axis]), 0));
    Mask below = coordinate.words[0] < end ? all_lanes : 0;
    if (!coordinate.is_uniform) {
      below = 0;
      for (int lane = 0; lane < warp_size; ++lane) below |= static_cast<Mask>(coordinate.words[lane] < end) << lane;
    }
    lanes.inside &= below;
  }
  // The extent is a multiple of the width, so an aligned vector that starts inside also ends inside.
  const Word width = bytes / size_of(tensor.dtype);
  if (width == 1) return;
  for_each_lane(lanes.inside, [&](int lane) {
    if ((lanes.coordinates[tensor.contiguous_axis][lane] & (width - 1)) == 0) return;
    findings_.add(Fault::misaligned, tensor.name, "a vector of {} elements starts between two", width);
    lanes.inside = 0;
  });
}

void Machine::execute(Warp& warp, const ir::Load& op) {
  Words* registers = touch_registers(warp, op.to.array, op.to.word);
  const auto deliver = [&](auto&& read) {
    for_each_lane(warp.mask, [&](int lane) {
      Vector vector{};
      read(lane, bytes_of(vector));
      for (int word = 0; word * 4 < op.bytes; ++word) registers[word][lane] = vector[word];
    });
  };
  if (const auto* global = std::get_if<ir::GlobalRef>(&op.from)) {
    GlobalLanes lanes;
    locate(warp, *global, op.bytes, lanes);
    const int count = op.bytes / size_of(interface_.tensors[global->tensor].dtype);
    return deliver([&](int lane, std::byte* to) {
      if ((lanes.inside >> lane & 1) != 0) domain_.load(global->tensor, lanes.of(lane), count, to);
    });
  }
  const auto& shared = std::get<ir::SharedRef>(op.from);
  Lanes offsets;
  locate(warp, shared, op.bytes, offsets);
  ordering_.begin_access(warp.id, Ordering::Agent::threads);
  const std::byte* region = shared_at(warp.block, shared.region, 0);
  // This is the inner loop of an FMA tile, in which neighbouring lanes mostly read the same words.
  int last = -1;
  for_each_lane(warp.mask, [&](int lane) {
    const auto offset = static_cast<int>(offsets.words[lane]);
    if (std::exchange(last, offset) != offset) ordering_.read(warp.block, shared.region, offset, op.bytes);
  });
  if (op.bytes < 4) {
    return deliver([&](int lane, std::byte* to) { std::memcpy(to, region + offsets.words[lane], op.bytes); });
  }
  if (op.bytes == 16) {
    return for_each_lane(warp.mask, [&](int lane) {
      Vector vector;
      std::memcpy(vector.data(), region + offsets.words[lane], sizeof vector);
      for (int word = 0; word < 4; ++word) registers[word][lane] = vector[word];
    });
  }
  for (int word = 0; word * 4 < op.bytes; ++word) {
    const std::byte* from = region + std::ptrdiff_t{4} * word;
    for_each_lane(warp.mask, [&](int lane) { std::memcpy(&registers[word][lane], from + offsets.words[lane], 4); });
  }
}

void Machine::execute(Warp& warp, const ir::Store& op) {
  std::array<Vector, warp_size> vectors{};
  for (std::size_t word = 0; word < op.words.size(); ++word) {
    Lanes value;
    evaluate(warp, *op.words[word], value);
    for (int lane = 0; lane < warp_size; ++lane) vectors[lane][word] = value[lane];
  }
  if (const auto* global = std::get_if<ir::GlobalRef>(&op.to)) {
    GlobalLanes lanes;
    locate(warp, *global, op.bytes, lanes);
    const int count = op.bytes / size_of(interface_.tensors[global->tensor].dtype);
    return for_each_lane(
        lanes.inside, [&](int lane) { domain_.store(global->tensor, lanes.of(lane), count, bytes_of(vectors[lane])); });
  }
  const auto& shared = std::get<ir::SharedRef>(op.to);
  Lanes offsets;
  locate(warp, shared, op.bytes, offsets);
  ordering_.begin_access(warp.id, Ordering::Agent::threads);
  for_each_lane(warp.mask, [&](int lane) {
    const auto offset = static_cast<int>(offsets.words[lane]);
    ordering_.write(warp.block, shared.region, offset, op.bytes);
    std::memcpy(shared_at(warp.block, shared.region, offset), vectors[lane].data(), op.bytes);
  });
}

void Machine::execute(Warp& warp, const ir::LoadMatrices& op) {
  require_whole_warp(warp, "ldmatrix");
  Words* registers = touch_registers(warp, op.to.array, op.to.word);
  Lanes offsets;
  locate(warp, op.from, 16, offsets);
  ordering_.begin_access(warp.id, Ordering::Agent::threads);
  for (int index = 0; index < op.count; ++index) {
    std::array<std::array<std::uint16_t, 8>, 8> matrix{};
    for (int row = 0; row < 8; ++row) {
      const auto offset = static_cast<int>(offsets.words[index * 8 + row]);
      ordering_.read(warp.block, op.from.region, offset, 16);
      std::memcpy(matrix[row].data(), shared_at(warp.block, op.from.region, offset), 16);
    }
    if (!op.transposed) std::memcpy(registers[index].data(), matrix.data(), sizeof(matrix));
    for (int lane = 0; op.transposed && lane < warp_size; ++lane) {
      const int pair = lane % 4 * 2;
      registers[index][lane] = matrix[pair][lane / 4] | static_cast<Word>(matrix[pair + 1][lane / 4]) << 16;
    }
  }
}

// Lane after lane holds the next run of a row, as the made-up layouts have it.
void Machine::execute(Warp& warp, const ir::MoveMatrix& op) {
  require_whole_warp(warp, "a cooperative load or store");
  const ir::OpaqueMatrix matrix = kernel_.registers[op.matrix.array].opaque.value_or(ir::OpaqueMatrix{});
  Words* registers = opaque_registers(warp, op.matrix);
  Lanes offsets;
  locate(warp, op.shared, 16, offsets);
  const int region = op.shared.region;
  const int start =
      uniform(warp, op.shared.offset) + uniform(warp, op.shared.stage) * kernel_.regions[region].stage_bytes();
  const int pitch = kernel_.regions[region].pitch();
  const int size = size_of(matrix.dtype());
  const int row_bytes = matrix.cols() * size;

  ordering_.begin_access(warp.id, Ordering::Agent::threads);
  const int lines = op.transposed ? matrix.cols() : matrix.rows();
  for (int line = 0; line < lines; ++line) {
    const int bytes = matrix.rows() * row_bytes / lines;
    if (op.stores) {
      ordering_.write(warp.block, region, start + line * pitch, bytes);
    } else {
      ordering_.read(warp.block, region, start + line * pitch, bytes);
    }
  }
  const int words = matrix.words();
  const int lanes_per_row = warp_size / matrix.rows();
  // Without data, only the first row of an operand is ever looked at.
  const int lanes = has_data_ || matrix.is_sum() ? warp_size : lanes_per_row;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int byte = 0; byte < 4 * words; byte += size) {
      const int row = lane / lanes_per_row;
      const int col = (lane % lanes_per_row * 4 * words + byte) / size;
      std::byte* shared =
          shared_at(warp.block, region, start + (op.transposed ? col * pitch + row * size : row * pitch + col * size));
      std::byte* held = reinterpret_cast<std::byte*>(&registers[byte / 4][lane]) + byte % 4;
      std::memcpy(op.stores ? shared : held, op.stores ? held : shared, size);
    }
  }
}

void Machine::execute(Warp& warp, const ir::AsyncCopy& op) {
  GlobalLanes lanes;
  locate(warp, op.from, op.bytes, lanes);
  Lanes offsets;
  locate(warp, op.to, op.bytes, offsets);
  const int count = op.bytes / size_of(interface_.tensors[op.from.tensor].dtype);
  ordering_.begin_access(warp.id, Ordering::Agent::async_copy);
  for_each_lane(warp.mask, [&](int lane) {
    const auto offset = static_cast<int>(offsets.words[lane]);
    ordering_.write(warp.block, op.to.region, offset, op.bytes);
    std::byte* to = shared_at(warp.block, op.to.region, offset);
    if ((lanes.inside >> lane & 1) != 0) return domain_.load(op.from.tensor, lanes.of(lane), count, to);
    std::memset(to, 0, op.bytes);
  });
}

void Machine::move_layer(const ir::TensorCopy& op, const Coordinates& corner, int block, int offset) {
  const ir::TensorMap& map = kernel_.tensor_maps[op.map];
  const ir::GlobalTensor& tensor = interface_.tensors[map.tensor];
  const Coordinates& extents = extents_[map.tensor];
  const int region = op.shared.region;
  const int row_bytes = map.cols * size_of(tensor.dtype);
  bool has_inside = true;
  for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis) has_inside &= corner[axis] < extents[axis];
  const int rows_inside = has_inside ? extents[map.row_axis] - corner[map.row_axis] : 0;
  const int cols_inside = std::min(map.cols, extents[tensor.contiguous_axis] - corner[tensor.contiguous_axis]);

  if (op.barrier) {
    ordering_.write(block, region, offset, map.rows * row_bytes);
  } else {
    ordering_.read(block, region, offset, map.rows * row_bytes);
  }
  std::byte* shared = shared_at(block, region, 0);
  std::vector<Word> line(row_bytes / 4);
  auto* bytes = reinterpret_cast<std::byte*>(line.data());
  for (int row = 0; row < map.rows; ++row) {
    Coordinates first = corner;
    first[map.row_axis] += row;
    const auto chunk_at = [&](int byte) {
      return shared + swizzled(kernel_.region_offsets[region], offset + row * row_bytes + byte, map.swizzle_bytes);
    };
    if (!op.barrier) {
      for (int byte = 0; byte < row_bytes; byte += 16) std::memcpy(bytes + byte, chunk_at(byte), 16);
      if (row < rows_inside) domain_.store(map.tensor, first, cols_inside, bytes);
      continue;
    }
    const bool is_inside = first[map.row_axis] >= 0 && row < rows_inside;
    if (row == rows_inside) std::fill(line.begin(), line.end(), 0);
    if (is_inside) domain_.load(map.tensor, first, cols_inside, bytes);
    if (is_inside && map.format == Format::tf32 && has_data_) {
      for (Word& word : line) word = domain_.widen(DType::f32, Format::tf32, word);
    }
    for (int byte = 0; byte < row_bytes; byte += 16) std::memcpy(chunk_at(byte), bytes + byte, 16);
  }
}

void Machine::move_pixels(const ir::TensorCopy& op, Coordinates pixel, const Taps& taps, int block, int offset) {
  const ir::TensorMap& map = kernel_.tensor_maps[op.map];
  const ir::PixelWalk walk = map.walk.value_or(ir::PixelWalk{});
  const Coordinates& extents = extents_[map.tensor];
  const int region = op.shared.region;
  const int row_bytes = map.cols * size_of(map.format);
  const auto is_on_walk = [&](int axis, const ir::PixelWalk::Side& side) {
    return pixel[axis] >= side.first && pixel[axis] < extents[axis] + side.past_end;
  };
  const auto wraps = [&](int axis, const ir::PixelWalk::Side& side) {
    pixel[axis] += side.step;
    const bool has_left = !is_on_walk(axis, side);
    if (has_left) pixel[axis] = side.first;
    return has_left;
  };
  if (!is_on_walk(2, walk.height) || !is_on_walk(3, walk.width))
    findings_.add(Fault::out_of_bounds, interface_.tensors[map.tensor].name, "a box starts off its walk");

  ordering_.write(block, region, offset, map.box_bytes());
  for (int row = 0; row < map.rows; ++row) {
    const Coordinates first{pixel[0], pixel[1], pixel[2] + taps[0], pixel[3] + taps[1]};
    std::vector<Word> line(row_bytes / 4);
    auto* bytes = reinterpret_cast<std::byte*>(line.data());
    if (std::ranges::equal(first, extents, [](int at, int extent) { return at >= 0 && at < extent; }))
      domain_.load(map.tensor, first, std::min(map.cols, extents[1] - first[1]), bytes);
    if (map.format == Format::tf32) {
      for (Word& word : line) word = domain_.widen(DType::f32, Format::tf32, word);
    }
    for (int byte = 0; byte < row_bytes; byte += 16) {
      const int place = swizzled(kernel_.region_offsets[region], offset + row * row_bytes + byte, map.swizzle_bytes);
      std::memcpy(shared_at(block, region, place), bytes + byte, 16);
    }
    if (wraps(3, walk.width) && wraps(2, walk.height)) ++pixel[0];
  }
}

void Machine::move_box(const ir::TensorCopy& op, Coordinates corner, const Taps& taps, int block, int offset) {
  const ir::TensorMap& map = kernel_.tensor_maps[op.map];
  if (map.walk) return move_pixels(op, corner, taps, block, offset);
  for (int layer = 0; layer < map.layers; ++layer) {
    if (layer > 0) ++corner[ir::map_axes(map, interface_.tensors[map.tensor])[2]];
    move_layer(op, corner, block, offset + layer * (map.box_bytes() / map.layers));
  }
}

void Machine::execute(Warp& warp, const ir::TensorCopy& op) {
  const ir::TensorMap& map = kernel_.tensor_maps[op.map];
  Coordinates corner{};
  for (std::size_t axis = 0; axis < op.coordinates.size(); ++axis) corner[axis] = uniform(warp, op.coordinates[axis]);
  Taps taps{};
  for (std::size_t side = 0; side < op.taps.size(); ++side) taps.at(side) = uniform(warp, op.taps[side]);
  if (corner[interface_.tensors[map.tensor].contiguous_axis] * size_of(map.format) % 16 != 0) {
    findings_.add(Fault::misaligned, interface_.tensors[map.tensor].name, "a TMA box must start on 16 bytes");
  }
  Lanes offsets;
  locate(warp, op.shared, std::max(128, 8 * map.swizzle_bytes), offsets);
  for_each_lane(warp.mask, [&](int lane) {
    const auto offset = static_cast<int>(offsets.words[lane]);
    if (!op.barrier) {
      ordering_.begin_access(warp.id, Ordering::Agent::tensor_store);
      return move_box(op, corner, taps, warp.block, offset);
    }
    Ordering::Slot slot = slot_of(warp, *op.barrier);
    const int end = op.multicast ? kernel_.work.cluster : warp.block + 1;
    for (slot.block = op.multicast ? 0 : warp.block; slot.block < end; ++slot.block) {
      ordering_.begin_tensor_load(warp.id, slot);
      move_box(op, corner, taps, slot.block, offset);
      ordering_.complete_bytes(warp.id, slot, map.box_bytes());
    }
  });
}

}  // namespace samebit::interp
