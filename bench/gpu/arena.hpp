#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "contract/matmul.hpp"
#include "ops/context.hpp"
#include "vendor.hpp"

namespace samebit::bench {

/// One of our schedules by name, or else cuBLAS.
using Contestant = std::optional<std::string>;
inline const Contestant cublas;

/// The memory that all cells of one format share, filled once with normally distributed values, and the means to run on
/// it. cuBLAS runs on cuda:0, with a copy of its own if `device` is another way to reach that GPU.
class Arena {
 public:
  Arena(const Device& device, const std::vector<Cell>& cells);

  [[nodiscard]] Context& context() const { return context_of(device_); }
  [[nodiscard]] Format format() const { return format_; }
  [[nodiscard]] MatmulProblem problem(const Cell& cell) const;

  /// How many sets of weights take turns, so that none is in the cache when its turn comes again.
  [[nodiscard]] int weight_copies(const Cell& cell) const;

  /// Times `launches` products as one graph. Each takes the next set of weights.
  Stopwatch stopwatch(const Cell& cell, const Contestant& contestant, int launches);

  /// Runs once into a poisoned output and returns it; if it has more than `most_bytes`, only its two ends.
  std::vector<std::byte> output(const Cell& cell, const Contestant& contestant, std::size_t most_bytes = SIZE_MAX);

  /// Holds the last output of one of our schedules to the scalar reference, on sampled rows of x and w. Empty if equal.
  std::string difference_from_reference(const Cell& cell);

 private:
  struct Side {
    Backend& backend;
    Buffer x, weights, bias, out, workspace;
  };

  [[nodiscard]] std::shared_ptr<Side> make_side(Backend& backend, const std::vector<Cell>& cells) const;
  [[nodiscard]] Side& side_of(const Contestant& contestant) const { return contestant ? *ours_ : *theirs_; }
  [[nodiscard]] std::size_t bytes(std::int64_t rows, std::int64_t cols) const { return rows * cols * size_of(format_); }
  [[nodiscard]] std::size_t weight_stride(const Cell& cell) const;
  Buffer random_buffer(Backend& backend, std::size_t size, std::uint32_t seed) const;
  [[nodiscard]] static std::size_t workspace_bytes(const Cell& cell);
  void enqueue(const Cell& cell, const Contestant& contestant, int launches, Stream stream);

  Device device_;
  Format format_;
  std::shared_ptr<Side> ours_, theirs_;
  Vendor vendor_;
};

}  // namespace samebit::bench
