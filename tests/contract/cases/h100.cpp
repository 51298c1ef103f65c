#include "contract/cases/h100.hpp"

#include <cstring>

#include "io/checkpoint.hpp"

namespace samebit::cases {

H100Comparison compare_with_h100(const Matmul& matmul, Contract contract) {
  const Checkpoint file("tests/data/h100-matrix-unit.safetensors");
  H100Comparison comparison;
  for (const auto& [key, stored] : file.entries()) {
    if (!key.ends_with(".d")) continue;
    const std::string name = key.substr(0, key.size() - 2);
    const HostTensor a = file.tensor(name + ".a");
    const HostTensor b = file.tensor(name + ".b");
    const std::int64_t m = a.shape.at(0), n = b.shape.at(0), k = a.shape.at(1);
    std::vector<std::uint32_t> out(m * n, 0xDEADBEEF);
    matmul({.m = m,
            .n = n,
            .k = k,
            .a = {a.view().data(), a.dtype, 0, k, 1},
            .b = {b.view().data(), b.dtype, 0, 1, k},
            .out = {out.data(), DType::f32, 0, n, 1},
            .arithmetic = {contract, a.dtype == DType::f32 ? Format::tf32 : format_of(a.dtype)}});
    const HostTensor captured = file.tensor(key);
    for (std::int64_t i = 0; i < m * n; ++i, ++comparison.outputs) {
      if (std::memcmp(&out[i], captured.bytes.data.data() + 4 * i, 4) != 0) ++comparison.mismatches[name];
    }
  }
  return comparison;
}

}  // namespace samebit::cases
