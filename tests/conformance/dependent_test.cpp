// A launch may start before the one ahead of it has ended. Whatever that one writes or still reads must be safe.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "conformance/conformance.hpp"
#include "ops/context.hpp"

namespace samebit::test {
namespace {

using Bits = std::vector<std::uint16_t>;

/// bf16 matrices of one width, in a device's memory.
class Matrices {
 public:
  Matrices(const Device& device, std::int64_t width) : backend_(context_of(device).backend()), width_(width) {}

  Tensor add(std::int64_t rows) {
    Bits bits(rows * width_);
    for (std::size_t i = 0; i < bits.size(); ++i) {
      store_element(bits.data(), DType::bf16, static_cast<std::int64_t>(i), normal_(random_));
    }
    const Buffer& buffer = buffers_.emplace_back(backend_.allocate(2 * bits.size()));
    backend_.upload(buffer.get(), bits.data(), 2 * bits.size());
    return {buffer.get(), DType::bf16, {rows, width_}};
  }

  [[nodiscard]] Bits bits_of(const Tensor& matrix) const {
    Bits bits(matrix.shape()[0] * width_);
    backend_.download(bits.data(), matrix.data(), 2 * bits.size());
    return bits;
  }

 private:
  Backend& backend_;
  std::int64_t width_;
  std::mt19937 random_{1};  // NOLINT(cert-*): both devices must draw the same.
  std::normal_distribution<float> normal_;
  std::vector<Buffer> buffers_;
};

struct Chain {
  std::int64_t rows, width;
  int links;
  MatmulOptions options;

  /// In one graph where there are graphs, so that no launch waits for the host.
  template <class Launches>
  void run(const Device& device, const Launches& launches) const {
    const auto enqueue = [&](Stream stream) {
      MatmulOptions each = options;
      each.alpha = 1 / std::sqrt(static_cast<float>(width));
      each.stream = stream;
      launches(each);
    };
    Backend& backend = context_of(device).backend();
    if (device.name().starts_with("cuda")) return static_cast<void>(backend.stopwatch(enqueue)());
    enqueue(backend.own_stream());
    backend.synchronize(backend.own_stream());
  }

  /// Two buffers take turns, so a read that comes too soon finds the values of two links ago.
  [[nodiscard]] std::vector<Bits> through_activations(const Device& device) const {
    Matrices matrices(device, width);
    const Tensor first = matrices.add(rows), weights = matrices.add(width);
    const std::array turns{matrices.add(rows), matrices.add(rows)};
    run(device, [&](const MatmulOptions& each) {
      for (int link = 0; link < links; ++link) {
        matmul(device, link == 0 ? first : turns.at((link + 1) % 2), weights.transposed(), turns.at(link % 2), each);
      }
    });
    return {matrices.bits_of(turns[0]), matrices.bits_of(turns[1])};
  }

  /// Each link writes the weights anew, and at once multiplies by them.
  [[nodiscard]] std::vector<Bits> through_weights(const Device& device) const {
    Matrices matrices(device, width);
    const Tensor x = matrices.add(rows), weights = matrices.add(width), right = matrices.add(width);
    const std::array lefts{matrices.add(width), matrices.add(width)};
    std::vector<Tensor> results;
    results.reserve(links);
    for (int link = 0; link < links; ++link) results.push_back(matrices.add(rows));
    run(device, [&](const MatmulOptions& each) {
      MatmulOptions unlocked = each;
      unlocked.schedule.clear();
      for (int link = 0; link < links; ++link) {
        matmul(device, lefts.at(link % 2), right.transposed(), weights, unlocked);
        matmul(device, x, weights.transposed(), results[link], each);
      }
    });
    std::vector<Bits> bits;
    bits.reserve(links);
    for (const Tensor& result : results) bits.push_back(matrices.bits_of(result));
    return bits;
  }
};

void check_chain(const Device& device, Chain chain, std::vector<Bits> (Chain::*results)(const Device&) const,
                 std::size_t most_schedules) {
  const std::vector<Bits> expected = (chain.*results)(Device("cpu"));
  const Tensor x(nullptr, DType::bf16, {chain.rows, chain.width}), w(nullptr, DType::bf16, {chain.width, chain.width});
  std::vector<std::string> schedules = matmul_schedules(device, x, w.transposed(), x, chain.options);
  std::stable_partition(schedules.begin(), schedules.end(),
                        [](const auto& name) { return name.find("-early") != std::string::npos; });
  schedules.resize(std::min(schedules.size(), most_schedules));
  for (const std::string& schedule : schedules) {
    chain.options.schedule = schedule;
    EXPECT_TRUE((chain.*results)(device) == expected) << schedule << " on " << chain.rows << " rows";
  }
}

TEST_P(Matmul, EachLaunchOfAChainSeesAllOfTheLastOnesOutput) {
  for (const auto& [rows, is_constant] : {std::pair{16, false}, {16, true}, {200, false}}) {
    if (rows > 64 && !on_gpu()) continue;
    const Chain chain{rows,
                      on_gpu() ? 2048 : 64,
                      on_gpu() ? 12 : 3,
                      {.contract = contracts().front(), .constant_weights = is_constant}};
    check_chain(device(), chain, &Chain::through_activations, on_gpu() ? 3 : 1);
  }
}

TEST_P(Matmul, ALaunchSeesTheWeightsThatTheLastOneWrote) {
  const Chain chain{16, on_gpu() ? 1024 : 64, on_gpu() ? 8 : 2, {.contract = contracts().front()}};
  check_chain(device(), chain, &Chain::through_weights, on_gpu() ? 3 : 1);
}

}  // namespace
}  // namespace samebit::test
