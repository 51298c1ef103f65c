#include "schedules/conv_space.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "schedules/conv.hpp"
#include "schedules/matmul_cost.hpp"

namespace samebit {
namespace {

using enum MatmulFamily;

struct Shape {
  int m, n, warps_m, warps_n;
};
using Shapes = std::initializer_list<Shape>;

class Space {
 public:
  Space(const ConvProduct& product, const Target& target)
      : product_(product), matrices_(product_of(product.problem)), target_(target) {}

  std::vector<MatmulDesign> enumerate() {
    add_cooperative();
    if (!uses_matrix_unit(matrices_.arithmetic.contract)) {
      add_fma();
    } else if (target_.has(Feature::warp_matrix)) {
      if (target_.has(Feature::warpgroup_matrix)) add_wgmma();
      add_mma();
    }
    return std::move(designs_);
  }

 private:
  [[nodiscard]] MatmulConfig config_of(MatmulFamily family, const Shape& shape, int k) const {
    return {.family = family,
            .m = shape.m,
            .n = shape.n,
            .k = k,
            .warps_m = shape.warps_m,
            .warps_n = shape.warps_n,
            .band = 8};
  }

  /// A step along K of so many bytes of each row.
  [[nodiscard]] int step(int bytes) const { return bytes / size_of(matrices_.arithmetic.operands); }

  /// With as many stages as fit its share of a multiprocessor, up to `stages`. False if it is refused.
  bool add(MatmulConfig config, int stages, int blocks = 1) {
    constexpr int reserved_bytes = 1024;  // By the driver, for each block.
    const int bytes = (target_.shared_bytes + reserved_bytes) / blocks - reserved_bytes;
    config.stages = std::min(stages, conv_design(product_, config, target_).stages_within(bytes));
    if (config.stages < std::min(stages, config.has_loader() ? 3 : 2)) return false;
    MatmulDesign design = conv_design(product_, config, target_);
    if (!refusal_of(design, product_).empty()) return false;
    if (blocks > 1 &&
        design.registers() * blocks * (design.warps() + 1) * warp_size > target_.registers_per_multiprocessor)
      return false;
    if (names_.insert(name_of(config)).second) designs_.push_back(std::move(design));
    return true;
  }

  bool add_with_split(MatmulConfig config, int stages, int blocks = 1) {
    config.staged = config.family == wgmma;
    bool is_added = add(config, stages, blocks) || (std::exchange(config.staged, false) && add(config, stages, blocks));
    config.staged = false;
    config.split = true;
    is_added |= add(config, stages, blocks);
    return is_added;
  }

  void add_wgmma_tile(const Shape& shape) {
    // The longest step that the channels allow.
    for (const int bytes : {128, 64, 32}) {
      MatmulConfig config = config_of(wgmma, shape, step(bytes));
      if (!add_with_split(config, 12)) continue;
      // A second block multiplies while the first stores, which is most of the work where K is short.
      add_with_split(config, 12, 2);
      config.cluster = 2;
      config.n_leads = shape.m > shape.n;
      if (shape.m * shape.n >= 128 * 256) add_with_split(config, 12);
      return;
    }
  }

  void add_wgmma() {
    for (const int n : {16, 32, 64, 96, 128, 192, 256}) {
      add_wgmma_tile({64, n, 4, 1});
      if (n >= 32) add_wgmma_tile({128, n, 8, 1});
      if (n >= 64) add_wgmma_tile({256, n, 8, 1});
    }
  }

  void add_mma() {
    for (const Shape& shape : Shapes{{128, 128, 2, 2},
                                     {128, 128, 2, 4},
                                     {128, 64, 4, 2},
                                     {64, 128, 2, 4},
                                     {64, 64, 2, 2},
                                     {64, 64, 2, 4},
                                     {64, 32, 4, 2},
                                     {32, 32, 2, 2},
                                     {128, 16, 8, 1},
                                     {128, 8, 4, 1},
                                     {16, 128, 1, 8}}) {
      for (const int bytes : {32, 64, 128}) add_lockstep(config_of(mma, shape, step(bytes)));
    }
  }

  /// Loads that pass through registers run one step ahead however many stages there are.
  void add_lockstep(const MatmulConfig& config) {
    const MatmulDesign design = conv_design(product_, config, target_);
    const bool is_asynchronous = design.a.engine == ir::Engine::async_copy && design.b.engine == design.a.engine;
    // Pieces are an even number of steps, and with two stages the barrier between pieces would guard nothing.
    if (!add_with_split(config, is_asynchronous || matrices_.arithmetic.k_pieces > 1 ? 3 : 2) ||
        !target_.has(Feature::async_copy)) {
      add_with_split(config, 1);
    }
  }

  void add_cooperative() {
    for (const CooperativeMatrix& matrix : target_.cooperative_matrices) {
      for (const Shape& shape :
           Shapes{{128, 128, 2, 4}, {128, 64, 4, 2}, {64, 128, 2, 4}, {64, 64, 2, 2}, {32, 64, 2, 2}, {32, 32, 2, 1}}) {
        MatmulConfig config = config_of(coop, shape, 32);
        config.instruction = {matrix.m, matrix.n, matrix.k};
        add_lockstep(config);
      }
    }
  }

  void add_fma() {
    for (const Shape& shape : Shapes{{128, 128, 4, 2},
                                     {64, 256, 2, 4},
                                     {256, 64, 8, 1},
                                     {64, 128, 2, 2},
                                     {128, 64, 4, 1},
                                     {64, 64, 2, 2},
                                     {32, 64, 2, 2},
                                     {32, 32, 2, 2},
                                     {128, 8, 4, 1},
                                     {4, 256, 1, 4},
                                     {4, 32, 4, 1}}) {
      for (const int k : {8, 16, 32}) {
        MatmulConfig config = config_of(fma, shape, k);
        add_lockstep(config);
        // Adjacent columns are read four at a time, but only interleaved ones are stored side by side one at a time.
        config.interleaved = true;
        if (matrices_.out.vector_bytes < 4 * size_of(matrices_.out.dtype)) add_lockstep(config);
      }
    }
  }

  const ConvProduct& product_;
  const MatmulProblem matrices_;
  const Target& target_;
  std::vector<MatmulDesign> designs_;
  std::set<std::string> names_;
};

/// The matmul's estimate, with corrections fitted to sweeps on an H100: see docs/convolution.md.
double estimated_seconds(const MatmulDesign& design, const ConvProduct& product) {
  const MatmulConfig& config = design.config;
  const Target& target = *design.target;
  MatmulProblem matrices = product_of(product.problem);
  if (product.has_phases()) {
    const std::int64_t mean =
        product.problem.shape.taps() * product.window_channels / (product.phases[0] * product.phases[1]);
    matrices.k = std::max<std::int64_t>(mean, config.k);
  }
  double seconds = estimated_seconds(design, matrices, target);
  if (config.family == wgmma) {
    if (config.cluster > 1 || 2 * design.shared_bytes() <= target.shared_bytes) seconds *= 1.09;
    if (design.b.transposed && design.b.region.swizzle_bytes < 128) seconds *= 1.12;
  }
  if (config.family != fma) return seconds;
  if (config.m * config.n <= 32 * 64) seconds *= 1.17;
  constexpr double scattered_store = 6e-12;
  const bool scatters = !config.interleaved && !config.split &&
                        matrices.out.vector_bytes == size_of(matrices.out.dtype) &&
                        design.tiling.repeats(Axis::col) % 2 == 0;
  return seconds + (scatters ? scattered_store * static_cast<double>(matrices.batch * matrices.m * matrices.n) : 0);
}

}  // namespace

std::vector<MatmulConfig> conv_candidates(const ConvProduct& product, const Target& target) {
  constexpr std::size_t most = 12;
  std::vector<std::pair<double, MatmulConfig>> ranked;
  for (const MatmulDesign& design : Space(product, target).enumerate())
    ranked.emplace_back(estimated_seconds(design, product), design.config);
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });

  // The estimate can be wrong about a whole kind, so each keeps its best.
  std::set<std::tuple<MatmulFamily, bool, bool>> kinds;
  std::vector<MatmulConfig> candidates;
  for (const auto& [seconds, config] : ranked) {
    if (kinds.insert({config.family, config.split, config.interleaved}).second || candidates.size() < most)
      candidates.push_back(config);
  }
  return candidates;
}

}  // namespace samebit
