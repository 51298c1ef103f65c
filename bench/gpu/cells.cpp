#include "cells.hpp"

#include <array>
#include <cstdio>
#include <random>

#include "base/error.hpp"

namespace samebit::bench {

std::string text_of(const Cell& cell) {
  return fmt::format("M={} N={} K={} {}{}{}{}{}{}", cell.m, cell.n, cell.k, name_of(cell.format),
                     cell.trans_a ? " x[K,M]" : "", cell.trans_b ? "" : " w[K,N]", cell.has_bias ? " bias" : "",
                     cell.k_pieces > 1 ? fmt::format(" k_pieces={}", cell.k_pieces) : "",
                     cell.constant_weights ? " constant" : "");
}

std::string_view name_of(Peer peer) {
  constexpr std::array names{"cuBLAS", "cuBLASLt", "unsplit"};
  return names.at(static_cast<std::size_t>(peer));
}

std::vector<Cell> grid_of(const std::vector<std::int64_t>& rows, const std::vector<std::string>& weights,
                          Format format) {
  std::vector<Cell> cells;
  for (const std::string& shape : weights) {
    int n = 0, k = 0;
    char more = 0;
    if (std::sscanf(shape.c_str(), "%9dx%9d%c", &n, &k, &more) != 2 || n <= 0 || k <= 0) {
      fail(ErrorKind::bad_input, "--weights takes shapes such as 4096x14336, not '{}'", shape);
    }
    for (const std::int64_t m : rows) cells.push_back({m, n, k, format});
  }
  return cells;
}

std::vector<Cell> other_models(std::uint32_t seed) {
  struct Model {
    std::int64_t width, hidden, keys, vocabulary;
  };
  // GPT-2 and BERT-large, Qwen2.5 0.5B, 1.5B, 7B and 14B, Gemma 2 2B and 9B, Phi-3 mini, Llama 2 13B and Llama 3 70B.
  constexpr std::array<Model, 11> models{{{768, 3072, 768, 50304},
                                          {1024, 4096, 1024, 30528},
                                          {896, 4864, 128, 151936},
                                          {1536, 8960, 256, 151936},
                                          {3584, 18944, 512, 152064},
                                          {5120, 13824, 1024, 152064},
                                          {2304, 9216, 1024, 256000},
                                          {3584, 14336, 2048, 256000},
                                          {3072, 8192, 3072, 32064},
                                          {5120, 13824, 5120, 32000},
                                          {8192, 28672, 1024, 128256}}};
  // The engine's own words are the same in every library; a distribution's are not.
  std::mt19937 random(seed);
  std::vector<Cell> cells;
  for (int index = 0; index < 40; ++index) {
    const auto [width, hidden, keys, vocabulary] = models.at(random() % models.size());
    const std::array<std::array<std::int64_t, 2>, 5> layers{
        {{width + 2 * keys, width}, {width, width}, {hidden, width}, {width, hidden}, {vocabulary, width}}};
    const auto [n, k] = layers.at(random() % layers.size());
    // Each doubling from 2 to 8,192 is as likely. A whole vocabulary is wanted for few rows.
    const std::int64_t floor = std::int64_t{2} << random() % (n == vocabulary ? 8 : 12);
    const std::int64_t m = floor + 1 + static_cast<std::int64_t>(random()) % (floor - 1);
    cells.push_back({.m = m,
                     .n = n,
                     .k = k,
                     .format = index < 20 ? Format::bf16 : Format::f16,
                     .has_bias = index % 2 == 1,
                     .peer = Peer::cublas_lt});
  }
  return cells;
}

std::vector<Cell> training_layers() {
  constexpr std::array<std::array<std::int64_t, 3>, 5> layers{
      {{4621, 384, 1928}, {4621, 768, 2304}, {4621, 1928, 384}, {2048, 768, 2304}, {2048, 2304, 768}}};
  std::vector<Cell> cells;
  for (const auto& [m, k, n] : layers) {
    cells.push_back({.m = m, .n = n, .k = k, .trans_b = false});
    cells.push_back({.m = m, .n = k, .k = n, .trans_b = true});
    cells.push_back({.m = k, .n = n, .k = m, .trans_a = true, .trans_b = false});
  }
  return cells;
}

}  // namespace samebit::bench
