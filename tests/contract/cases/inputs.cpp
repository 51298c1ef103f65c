#include "contract/cases/inputs.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "contract/packed_panels.hpp"

namespace samebit::cases {

std::vector<Arithmetic> all_arithmetic() {
  std::vector<Arithmetic> all{{Contract::fma, Format::f32}};
  for (const Contract contract : all_contracts) {
    for (const Format format : {Format::f16, Format::bf16, Format::tf32}) all.push_back({contract, format});
  }
  all.push_back({Contract::fma_ftz, Format::f32});
  return all;
}

Inputs::Inputs(const Recipe& recipe)
    : state_(recipe.seed),
      call_{.batch = recipe.batch,
            .m = recipe.m,
            .n = recipe.n,
            .k = recipe.k,
            .alpha = recipe.alpha,
            .beta = recipe.beta,
            .arithmetic = recipe.arithmetic,
            .packed = recipe.packed} {
  call_.out = make(recipe.out, recipe.batch, recipe.m, recipe.n);
  call_.a = make(recipe.a, recipe.batch, recipe.m, recipe.k);
  call_.b =
      recipe.packed ? MatrixView{make_panels(recipe), call_.a.dtype} : make(recipe.b, recipe.batch, recipe.k, recipe.n);
  if (recipe.bias) {
    const MatrixView row = make(*recipe.bias, 1, 1, recipe.n);
    call_.bias = {.data = row.data, .dtype = row.dtype, .col_stride = row.col_stride};
  }
  if (recipe.c) call_.c = recipe.c_is_out ? call_.out : make(*recipe.c, recipe.batch, recipe.m, recipe.n);
  if (recipe.norm) {
    const MatrixView row = make(*recipe.norm, 1, 1, recipe.k);
    call_.norm = {{.data = row.data, .dtype = row.dtype, .col_stride = row.col_stride}, 0x1p-17F};
  }
}

void* Inputs::make_panels(const Recipe& recipe) {
  QuantizedWeight weights = random_blocks(recipe.packed.value(), recipe.n, recipe.k, recipe.seed);
  for (std::int64_t block = 0; block < recipe.n * recipe.k / block_format(weights.format).weights; ++block) {
    set_block_scale(weights, block, random_value(recipe.b.values, state_));
    if (!packed_format(weights.format).has_offsets) continue;
    set_block_scale(weights, block, random_value(recipe.b.values, state_), /*of_offsets=*/true);
  }
  const std::vector<std::uint32_t> words = repack(weights);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  return memory_.emplace_back(bytes.begin(), bytes.end()).data();
}

std::vector<std::byte> Inputs::result_of(const Matmul& matmul) const {
  std::vector<std::byte> result = memory_.front();
  MatmulCall call = call_;
  call.out.data = result.data() + (static_cast<std::byte*>(call_.out.data) - memory_.front().data());
  if (call.c && call.c->data == call_.out.data) call.c = call.out;
  matmul(call);
  return result;
}

// The memory ends with the last element, so that a sanitizer sees any read past it.
MatrixView Inputs::make(const Operand& operand, std::int64_t batch, std::int64_t rows, std::int64_t cols) {
  const Storage& storage = operand.storage;
  const std::int64_t lines = std::max<std::int64_t>(storage.by_column ? cols : rows, 1);
  const std::int64_t span = (std::max<std::int64_t>(storage.by_column ? rows : cols, 1) - 1) * std::abs(storage.step);
  const std::int64_t pitch = span + 1 + storage.padding;
  const std::int64_t count = (storage.shared ? 1 : std::max<std::int64_t>(batch, 1)) * lines * pitch;
  const std::int64_t first =
      storage.padding + (storage.step < 0 ? span : 0) + (storage.flipped ? (lines - 1) * pitch : 0);

  std::byte* memory = memory_.emplace_back(count * size_of(storage.dtype)).data();
  for (std::int64_t i = 0; i < count; ++i)
    store_element(memory, storage.dtype, i, random_value(operand.values, state_));
  MatrixView view{memory + first * size_of(storage.dtype), storage.dtype, storage.shared ? 0 : lines * pitch,
                  storage.flipped ? -pitch : pitch, storage.step};
  if (storage.by_column) std::swap(view.row_stride, view.col_stride);
  return view;
}

std::uint32_t next_random(std::uint64_t& state) {
  state = state * 6364136223846793005U + 1442695040888963407U;
  return static_cast<std::uint32_t>(state >> 32);
}

float random_value(const Values& values, std::uint64_t& state) {
  const std::uint32_t bits = next_random(state);
  const std::uint32_t sign = bits & 0x80000000U;
  const std::uint32_t fraction = bits & 0x7FFFFFU;
  const int kind = static_cast<int>(next_random(state) >> 22);
  if (kind < values.zeros_per_1024) return float_of(sign);
  if (1023 - kind < values.non_finite_per_1024) {
    return float_of(sign | 0x7F800000U | (fraction % 4 == 0 ? 0x400000U : 0));
  }

  const int window = values.greatest_exponent - values.least_exponent + 1;
  const int biased = std::min(values.least_exponent + static_cast<int>(next_random(state) >> 8) % window + 127, 254);
  return float_of(sign | (biased > 0 ? biased << 23 | fraction : (fraction | 0x800000U) >> std::min(1 - biased, 31)));
}

}  // namespace samebit::cases
