#include "schedules/matmul_cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

namespace samebit {
namespace {

// Nanoseconds, fitted by least squares to sweeps of the whole space on an H100: see docs/compiler.md.
constexpr double launch = 1800;
constexpr double first_tensor_copy = 380;
constexpr double first_stage_byte = 0.0068;
constexpr double memory_latency = 610;
constexpr double memory_byte = 0.00035;
constexpr double cache_byte = 0.00006;
// The rest are for one multiprocessor.
constexpr double loaded_byte = 0.0038;
constexpr double zero_filled_byte = 0.017;  // TMA is slower outside a tensor than inside.
constexpr double shared_byte = 0.0049;
constexpr double word_through_registers = 3.7;
constexpr double access_by_thread = 7.7;
constexpr double barrier = 74;
constexpr double peer_barrier = 60;
constexpr double staged_output = 0.069;
constexpr double direct_output = 0.18;
constexpr double decoded_weight = 0.1;  // For one scheduler.
constexpr double lone_block = 1.4;      // A factor, set by hand from Vulkan's timings.

/// A maximum with rounded corners: limits that are close do not overlap perfectly.
double slowest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// The cost of one unit of K in one block.
struct Unit {
  double arithmetic, shared_reads;
  double chain;  ///< Each product waits for the one before it.
};

Unit unit_of(const MatmulDesign& design) {
  const ir::Tiling& tiling = design.tiling;
  const double size = size_of(tiling.instruction->operands);
  const double outputs = static_cast<double>(tiling.rows) * tiling.cols;
  const double rows_read = static_cast<double>(tiling.rows) * tiling.warp_cols;
  if (design.config.family == MatmulFamily::fma) {
    const double words = 14.0 * design.config.warps() * (tiling.repeats(Axis::row) + tiling.repeats(Axis::col));
    return {outputs * 0.0046, words * size * shared_byte, 3.6};
  }
  if (design.config.family == MatmulFamily::wgmma) {
    return {outputs * size * 0.000115, (rows_read + outputs / 64) * size * shared_byte, size * 0.345};
  }
  return {outputs * size * 0.000335, (rows_read + tiling.cols * tiling.warp_rows) * size * shared_byte, size * 0.5};
}

/// A warp decodes on one of four schedulers. Even with wgmma, the times add up.
void add_decoding(const MatmulDesign& design, Unit& unit) {
  const MatmulConfig& config = design.config;
  const double weights_of_warp = config.direct ? 1.0 * config.n / config.warps_n : 1.5 * config.n / design.warps();
  const double decoding = weights_of_warp * decoded_weight * std::max(design.warps(), 4) / 4;
  unit.arithmetic += decoding;
  unit.chain = slowest({unit.chain, 1.5 * weights_of_warp * decoded_weight});
}

}  // namespace

double estimated_seconds(const MatmulDesign& design, const MatmulProblem& problem, const Target& target) {
  const MatmulConfig& config = design.config;
  const auto [batch, m, n, k] = std::array{std::max<double>(problem.batch, 1), std::max<double>(problem.m, 1),
                                           std::max<double>(problem.n, 1), static_cast<double>(problem.k)};
  const double pieces = problem.arithmetic.k_pieces;
  const double peers_m = config.n_leads ? 1 : config.cluster;
  const double peers_n = config.n_leads ? config.cluster : 1;
  const double tiles = std::ceil(m / config.m / peers_m) * peers_m * std::ceil(n / config.n / peers_n) * peers_n *
                       batch * (config.split ? pieces : 1);
  const double tiles_each = std::ceil(tiles / target.multiprocessors);
  const double steps = std::ceil(k / pieces / config.k) * (config.split ? 1 : pieces);

  const double size = size_of(design.tiling.instruction->operands);
  const double a_size = config.keeps_a() ? 0 : size;
  const double b_size = problem.packed ? 4.0 * packed_format(*problem.packed).slots() / panel_depth : size;
  const double bytes = m / std::ceil(m / config.m) / peers_n * a_size + n / std::ceil(n / config.n) / peers_m * b_size;
  const double missing =
      config.has_loader() ? std::max(config.m - m, 0.0) * a_size + std::max(config.n - n, 0.0) * b_size : 0;
  Unit unit = unit_of(design);
  if (problem.packed) add_decoding(design, unit);
  const double step_work =
      config.k * slowest({unit.arithmetic, unit.shared_reads, bytes * loaded_byte + missing * zero_filled_byte}) +
      (design.a.registers + design.b.registers) * design.warps() * word_through_registers;
  const double work =
      tiles_each * (steps * step_work + config.m * config.n * (config.staged ? staged_output : direct_output));

  // What one block cannot hide alone, others on its multiprocessor can.
  const int threads = (design.warps() + (config.has_loader() ? 1 : 0)) * warp_size;
  const int resident = std::max(1, std::min(target.shared_bytes / design.shared_bytes(),
                                            target.registers_per_multiprocessor / (design.registers() * threads)));
  // A lone warp keeps its matrix unit busy, but plain fma needs two warps for each of the four schedulers.
  const double too_few_warps =
      config.family == MatmulFamily::fma ? 8.0 / std::min(config.warps(), 8) : 3.1 / std::min(config.warps(), 4);
  const double step_alone = config.k * slowest({unit.chain, unit.arithmetic * too_few_warps}) +
                            (design.a.accesses + design.b.accesses) * access_by_thread + barrier +
                            (config.cluster > 1 ? peer_barrier : 0);
  const double waiting = std::ceil(tiles_each / resident) * steps *
                         slowest({step_alone, memory_latency / std::max(config.stages - 1, config.prefetch)});

  // A lone block's warps all load, then all multiply, and nothing fills the gaps.
  const double lockstep = config.is_cooperative() && resident == 1 ? lone_block : 1;

  const double memory = (m * size + n * b_size) * k * batch * memory_byte;
  const double cache = tiles * steps * config.k * bytes * cache_byte;
  const double start = launch + (config.has_loader() ? first_tensor_copy : 0) + config.k * bytes * first_stage_byte;
  const double fold = config.split ? launch + 2 * sizeof(float) * pieces * batch * m * n * memory_byte : 0;
  return (start + slowest({work * lockstep, waiting, memory, cache}) + fold) * 1e-9;
}

}  // namespace samebit
