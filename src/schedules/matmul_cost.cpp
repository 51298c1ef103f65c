#include "schedules/matmul_cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

namespace samebit {
namespace {

// Nanoseconds, fitted by least squares to sweeps on an H100: see docs/compiler.md.
constexpr double launch = 1800;
constexpr double first_tensor_copy = 380;
constexpr double early_start_saves = 640;
constexpr double eager_loads_save = 495;
// For one multiprocessor.
constexpr double word_through_registers = 3.7;
constexpr double access_by_thread = 7.7;
constexpr double decoded_weight = 0.1;  // For one scheduler.
constexpr double lone_block = 1.4;      // A factor, set by hand from Vulkan's timings.
constexpr double uneven_spread = 0.052;

/// The constants that differ between the fits. Those from `loaded_byte` on are for one multiprocessor.
struct Rates {
  double first_stage_byte = 0.0068;
  double memory_latency = 610;
  double memory_byte = 0.00035;
  double cache_byte = 0.00006;
  double unshared_byte = 0;  ///< That no neighbouring block reads too.
  double cluster_start = 0;
  double loaded_byte = 0.0038;
  double zero_filled_byte = 0.017;  ///< TMA is slower outside a tensor than inside.
  double shared_byte = 0.0049;
  double wgmma_product_byte = 0.000115;
  double wgmma_chain_byte = 0.345;
  double barrier = 74;
  double peer_barrier = 60;
  double staged_output = 0.069;
  double direct_output = 0.18;
  double next_tile = 0;
  double narrow_panel = 0, unaligned_row = 0;  ///< Bytes that a byte costs besides itself.
  int wgmma_held_stages = 1;
};

constexpr Rates of_whole_space;
constexpr Rates of_dense_by_tma{.first_stage_byte = 0.00036,
                                .memory_latency = 511,
                                .memory_byte = 0.000326,
                                .cache_byte = 0.000049,
                                .unshared_byte = 0.000047,
                                .cluster_start = 736,
                                .loaded_byte = 0.0049,
                                .zero_filled_byte = 0.0195,
                                .shared_byte = 0.0029,
                                .wgmma_product_byte = 0.000139,
                                .wgmma_chain_byte = 0.359,
                                .barrier = 34,
                                .peer_barrier = 66,
                                .staged_output = 0.073,
                                .direct_output = 0.186,
                                .next_tile = 38,
                                .narrow_panel = 1.54,
                                .unaligned_row = 1.5,
                                .wgmma_held_stages = 2};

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

Unit unit_of(const MatmulDesign& design, const Rates& rates) {
  const ir::Tiling& tiling = design.tiling;
  const double size = size_of(tiling.instruction->operands);
  const double outputs = static_cast<double>(tiling.rows) * tiling.cols;
  const double rows_read = static_cast<double>(tiling.rows) * tiling.warp_cols;
  if (design.config.family == MatmulFamily::fma) {
    const double words = 14.0 * design.config.warps() * (tiling.repeats(Axis::row) + tiling.repeats(Axis::col));
    return {outputs * 0.0046, words * size * rates.shared_byte, 3.6};
  }
  if (design.config.family == MatmulFamily::wgmma) {
    return {outputs * size * rates.wgmma_product_byte, (rows_read + outputs / 64) * size * rates.shared_byte,
            size * rates.wgmma_chain_byte};
  }
  return {outputs * size * 0.000335, (rows_read + tiling.cols * tiling.warp_rows) * size * rates.shared_byte,
          size * 0.5};
}

/// A warp decodes on one of four schedulers. Even with wgmma, the times add up.
void add_decoding(const MatmulDesign& design, Unit& unit) {
  const MatmulConfig& config = design.config;
  const double weights_of_warp = config.direct ? 1.0 * config.n / config.warps_n : 1.5 * config.n / design.warps();
  const double decoding = weights_of_warp * decoded_weight * std::max(design.warps(), 4) / 4;
  unit.arithmetic += decoding;
  unit.chain = slowest({unit.chain, 1.5 * weights_of_warp * decoded_weight});
}

/// How many bytes' time TMA takes for each byte of an operand, whose runs are `extent` long.
double waste_of(const OperandRoute& route, std::int64_t extent, const Rates& rates) {
  constexpr int line_bytes = 128;
  const double panels = route.transposed ? 1.0 * line_bytes / std::max(route.region.swizzle_bytes, 16) : 1;
  const bool is_aligned = extent * size_of(route.region.dtype) % line_bytes == 0;
  return (1 + rates.narrow_panel * (panels - 1)) * (is_aligned ? 1 : 1 + rates.unaligned_row);
}

/// Of one operand's tile along the leading axis and the other's across it. Blocks with neighbouring numbers run side by
/// side and share their reads, but after an early start they go wherever there is room.
double unshared_bytes(const MatmulConfig& config, std::array<double, 2> tiles, std::array<double, 2> bytes) {
  const double neighbours = config.early ? 6 : 16;
  const int lead = config.n_leads ? 1 : 0;
  const double along = std::min({tiles[lead], 1.0 * config.band * config.cluster, neighbours});
  const double across = std::min(neighbours / along, tiles[1 - lead]);
  return bytes[lead] / across + bytes[1 - lead] / along;
}

/// After an early start, blocks that do not fill the device crowd a part of it, unless the idle half holds them all.
double crowding(const MatmulConfig& config, double blocks, const Target& target) {
  const double spare = target.multiprocessors / blocks - 1;
  return config.early && spare > 0 && spare <= 1.2 ? 1 + uneven_spread * spare : 1;
}

}  // namespace

double estimated_seconds(const MatmulDesign& design, const MatmulProblem& problem, const Target& target, Fit fit) {
  const Rates& rates = fit == Fit::dense_by_tma ? of_dense_by_tma : of_whole_space;
  const MatmulConfig& config = design.config;
  const auto [batch, m, n, k] = std::array{std::max<double>(problem.batch, 1), std::max<double>(problem.m, 1),
                                           std::max<double>(problem.n, 1), static_cast<double>(problem.k)};
  const double pieces = problem.arithmetic.k_pieces;
  const double peers_m = config.n_leads ? 1 : config.cluster;
  const double peers_n = config.n_leads ? config.cluster : 1;
  const double tiles_m = std::ceil(m / config.m / peers_m) * peers_m;
  const double tiles_n = std::ceil(n / config.n / peers_n) * peers_n;
  const double tiles = tiles_m * tiles_n * batch * (config.split ? pieces : 1);
  const double tiles_each = std::ceil(tiles / target.multiprocessors);
  const double steps = std::ceil(k / pieces / config.k) * (config.split ? 1 : pieces);

  const double size = size_of(design.tiling.instruction->operands);
  const double a_size = config.keeps_a() ? 0 : size;
  const double b_size = problem.packed ? 4.0 * packed_format_of(problem).slots() / panel_depth : size;
  const double a_bytes =
      m / std::ceil(m / config.m) * a_size * waste_of(design.a, design.a.transposed ? problem.m : problem.k, rates);
  const double b_bytes =
      n / std::ceil(n / config.n) * b_size * waste_of(design.b, design.b.transposed ? problem.n : problem.k, rates);
  const double bytes = a_bytes / peers_n + b_bytes / peers_m;
  const double missing =
      config.has_loader() ? std::max(config.m - m, 0.0) * a_size + std::max(config.n - n, 0.0) * b_size : 0;
  Unit unit = unit_of(design, rates);
  if (problem.packed) add_decoding(design, unit);
  const double step_work = config.k * slowest({unit.arithmetic, unit.shared_reads,
                                               bytes * rates.loaded_byte + missing * rates.zero_filled_byte}) +
                           (design.a.registers + design.b.registers) * design.warps() * word_through_registers;
  const double work = tiles_each * (steps * step_work +
                                    config.m * config.n * (config.staged ? rates.staged_output : rates.direct_output) +
                                    rates.next_tile);

  // What one block cannot hide alone, others on its multiprocessor can.
  const int threads = (design.warps() + config.loaders()) * warp_size;
  const int resident = std::max(1, std::min(target.shared_bytes / design.shared_bytes(),
                                            target.registers_per_multiprocessor / (design.registers() * threads)));
  // A lone warp keeps its matrix unit busy, but plain fma needs two warps for each of the four schedulers.
  const double too_few_warps =
      config.family == MatmulFamily::fma ? 8.0 / std::min(config.warps(), 8) : 3.1 / std::min(config.warps(), 4);
  const double step_alone = config.k * slowest({unit.chain, unit.arithmetic * too_few_warps}) +
                            (design.a.accesses + design.b.accesses) * access_by_thread + rates.barrier +
                            (config.cluster > 1 ? rates.peer_barrier : 0);
  const int held = config.family == MatmulFamily::wgmma ? rates.wgmma_held_stages : 1;
  const double waiting = std::ceil(tiles_each / resident) * steps *
                         slowest({step_alone, rates.memory_latency / std::max(config.stages - held, config.prefetch)});

  // A lone block's warps all load, then all multiply, and nothing fills the gaps.
  const double lockstep = config.is_cooperative() && resident == 1 ? lone_block : 1;

  const double memory = (m * size + n * b_size) * k * batch * rates.memory_byte * crowding(config, tiles, target);
  const double cache =
      tiles * steps * config.k *
      (bytes * rates.cache_byte + unshared_bytes(config, {tiles_m, tiles_n}, {a_bytes, b_bytes}) * rates.unshared_byte);
  const double start = launch + (config.has_loader() ? first_tensor_copy : 0) +
                       config.k * bytes * rates.first_stage_byte + (config.cluster > 1 ? rates.cluster_start : 0) -
                       (config.early ? early_start_saves : 0) - (config.eager ? eager_loads_save : 0);
  const double fold = config.split ? launch + 2 * sizeof(float) * pieces * batch * m * n * rates.memory_byte : 0;
  return (start + slowest({work * lockstep, waiting, memory, cache}) + fold) * 1e-9;
}

}  // namespace samebit
