#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "contract/contract.hpp"

namespace samebit::bench {

/// What a cell's speed is measured against.
enum class Peer : std::uint8_t { cublas, cublas_lt, unsplit };

/// x[M,K] @ w[K,N]
struct Cell {
  std::int64_t m, n, k;
  Format format = Format::bf16;
  bool trans_a = false;  ///< x is stored as [K, M].
  bool trans_b = true;   ///< w is stored as [N, K], as a linear layer's weights are.
  bool has_bias = false;
  int k_pieces = 1;
  bool constant_weights = false;
  Peer peer = Peer::cublas;
};

std::string text_of(const Cell& cell);
std::string_view name_of(Peer peer);

/// Each of `rows` with each of `weights`, which are shapes such as 4096x14336.
std::vector<Cell> grid_of(const std::vector<std::int64_t>& rows, const std::vector<std::string>& weights,
                          Format format);

/// Seeded shapes of other models, at batches that are no power of two, in both half types, with and without a bias.
std::vector<Cell> other_models(std::uint32_t seed);
/// Layers with their weights as [K, N], each with its two gradient products.
std::vector<Cell> training_layers();

}  // namespace samebit::bench
