#include "samebit/quantize.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "contract/packed_panels.hpp"

namespace samebit {
namespace {

using Block = std::array<float, block_depth>;

void check_host_matrix(std::string_view op, std::string_view name, const Tensor& tensor) {
  if (tensor.rank() != 2) fail(ErrorKind::bad_input, "{}: {} has {} axes, and must be [N, K]", op, name, tensor.rank());
  if (!is_real(tensor.dtype())) fail(ErrorKind::bad_input, "{}: {} must be f32, f16 or bf16", op, name);
  if (tensor.data() == nullptr && tensor.shape()[0] > 0 && tensor.shape()[1] > 0) {
    fail(ErrorKind::bad_input, "{}: the data of {} is null", op, name);
  }
}

std::int64_t index_in(const Tensor& matrix, std::int64_t row, std::int64_t col) {
  return row * matrix.strides()[0] + col * matrix.strides()[1];
}

struct BlockScale {
  float scale = 0, offset = 0;
};

/// GGUF's rules. With offsets, the codes span the block's range. Otherwise the weight of largest magnitude gets the
/// most negative code, or with 8 bits, 127 or -127.
BlockScale scale_of(const PackedFormat& packed, const Block& block) {
  const int bits = packed.plane_bits[0] + packed.plane_bits[1];
  if (packed.has_offsets) {
    const float least = std::ranges::min(block);
    return {(std::ranges::max(block) - least) / static_cast<float>((1 << bits) - 1), least};
  }
  const float extreme = *std::ranges::max_element(block, {}, [](float value) { return std::abs(value); });
  return {bits == 8 ? std::abs(extreme) / 127 : extreme / static_cast<float>(-packed.zero)};
}

/// As the file holds it. `steps` is the weight less the offset, in units of the scale.
unsigned code_of(const PackedFormat& packed, float steps) {
  // A scale too small to invert.
  if (!std::isfinite(steps)) return 0;
  const int bits = packed.plane_bits[0] + packed.plane_bits[1];
  if (bits == 8) return static_cast<std::uint8_t>(static_cast<int>(std::round(steps)));
  return std::clamp(static_cast<int>(steps + (static_cast<float>(packed.zero) + 0.5F)), 0, (1 << bits) - 1);
}

void quantize_block(const Block& block, QuantizedWeight& to, std::int64_t index) {
  const PackedFormat& packed = packed_format(to.format);
  const BlockFormat& file = block_format(to.format);
  const BlockScale found = scale_of(packed, block);
  if (const float largest = std::max(std::abs(found.scale), std::abs(found.offset));
      packed.scales == PackedFormat::Scales::f16 && std::isinf(round_to(Format::f16, largest))) {
    fail(ErrorKind::bad_input,
         "quantize: the weights from [{}, {}] on need a scale or offset of {}, which {} cannot hold in f16; use int8",
         index * block_depth / to.k, index * block_depth % to.k, largest, packed.name);
  }
  set_block_scale(to, index, found.scale);
  if (packed.has_offsets) set_block_scale(to, index, found.offset, /*of_offsets=*/true);

  const float inverse = found.scale == 0 ? 0 : 1 / found.scale;
  std::byte* bytes = &to.blocks[index * file.bytes];
  for (int i = 0; i < block_depth; ++i) {
    unsigned code = code_of(packed, (block[i] - found.offset) * inverse);
    for (int plane = 0; plane < packed.planes(); ++plane) {
      const BitArray& array = file.planes[plane];
      bytes[array.byte_of(i)] |= static_cast<std::byte>((code & ((1U << array.bits) - 1)) << array.shift_of(i));
      code >>= array.bits;
    }
  }
}

}  // namespace

QuantizedWeight quantize(const Tensor& weights, WeightFormat format) {
  check_host_matrix("quantize", "the weight", weights);
  check_weight_shape(format, 0, 0);
  if (block_format(format).weights != block_depth) {
    fail(ErrorKind::unsupported, "quantize: {} can be read but not made; use q4_0, q4_1, q5_0, q5_1, q8_0 or int8",
         name_of(format));
  }
  const std::int64_t n = weights.shape()[0];
  const std::int64_t k = weights.shape()[1];
  check_weight_shape(format, n, k);

  const IeeeEnvironment environment;
  QuantizedWeight result = empty_blocks(format, n, k);
  for (std::int64_t first = 0; first < n * k; first += block_depth) {
    const std::int64_t row = first / k;
    const std::int64_t col = first % k;
    Block block{};
    for (int i = 0; i < block_depth; ++i) {
      block[i] = load_element(weights.data(), weights.dtype(), index_in(weights, row, col + i));
      if (!std::isfinite(block[i])) {
        fail(ErrorKind::bad_input, "quantize: weight [{}, {}] is {}, and only finite weights can be quantised", row,
             col + i, block[i]);
      }
    }
    quantize_block(block, result, first / block_depth);
  }
  return result;
}

void dequantize(const WeightBlocks& weights, const Tensor& out) {
  check_blocks(weights);
  check_host_matrix("dequantize", "out", out);
  if (out.shape()[0] != weights.n || out.shape()[1] != weights.k) {
    fail(ErrorKind::bad_input, "dequantize: out is [{}, {}], and the weights are [{}, {}]", out.shape()[0],
         out.shape()[1], weights.n, weights.k);
  }
  const IeeeEnvironment environment;
  for (std::int64_t first = 0; first < weights.n && weights.k > 0; first += panel_rows) {
    const WeightBlocks band = rows_of(weights, first, panel_rows);
    const std::vector<std::uint32_t> panels = repack(band);
    for (std::int64_t row = 0; row < band.n; ++row) {
      const WeightRow line(band.format, panels.data(), band.k, row);
      for (std::int64_t col = 0; col < band.k; ++col) {
        store_element(out.data(), out.dtype(), index_in(out, first + row, col), line.weight(Reals{}, col));
      }
    }
  }
}

}  // namespace samebit
