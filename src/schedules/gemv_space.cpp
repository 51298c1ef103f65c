#include "schedules/gemv_space.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "schedules/gemv_builder.hpp"
#include "schedules/matmul_design.hpp"
#include "schedules/packed_code.hpp"

namespace samebit {
namespace {

constexpr int max_tokens = 8;  ///< For threads that multiply alone.

int registers_of(const GemvConfig& config, const MatmulProblem& problem) {
  constexpr int for_addresses = 20;
  const int outputs = config.outputs_per_thread();
  const int tokens = config.tokens_per_thread();
  if (problem.packed && problem.arithmetic.int_dot) {
    const int totals = config.gathers() ? ceil_div(config.m * config.n, config.threads()) : tokens * outputs;
    const int width = config.mma ? 2 : outputs;
    return for_addresses + Activations::registers(problem, activations_of(problem, config)) + 17 + totals +
           tokens * (outputs + 2 * width + 5) + 5 * width +
           outputs * PanelWords::words_per_row(packed_format_of(problem), config.mma);
  }
  const int weights = problem.packed
                          ? BlockReader(packed_format_of(problem), 0, config.k / block_depth, outputs).registers()
                          : config.k * outputs / config.vector * ceil_div(config.vector * size_of(problem.b.dtype), 4);
  return for_addresses + Activations::registers(problem, activations_of(problem, config)) + weights +
         (tokens + 1) * outputs + 4 * tokens + (config.gathers() ? config.lanes : 0);
}

int shared_bytes_of(const GemvConfig& config, const MatmulProblem& problem) {
  const int staged = problem.arithmetic.int_dot ? config.span() * blocks_per_panel * (config.m * 48 + 16)
                                                : config.m * (4 * config.k + 16);
  const int partials = config.gathers() ? 4 * config.m * config.n + 16 : 0;
  return config.lanes * (staged + partials) + 256 + Activations::shared_bytes(problem, activations_of(problem, config));
}

std::string refusal_of_threads(const GemvConfig& config, const MatmulProblem& problem, const Target& target) {
  if (config.threads() > target.max_threads || !is_power_of_two(config.warps) || !is_power_of_two(config.lanes) ||
      config.lanes > config.threads()) {
    return fmt::format("its warps and lanes are powers of two, within the {} threads that {} allows",
                       target.max_threads, target.name);
  }
  if (config.shuffle && (!target.has_warp_scope() || config.lanes == 1 || config.lanes > warp_size || config.mma)) {
    return "shuffles combine 2 to 32 lanes within a subgroup of 32 threads";
  }
  if (config.mma) {
    const bool fits = config.lanes <= config.warps && config.vector == 1 && config.m % 8 == 0 &&
                      config.n % (config.owners() / 2) == 0;
    return problem.arithmetic.int_dot && target.has(Feature::warp_matrix) && fits
               ? ""
               : "mma.sync computes integer dots, in tiles of 8 x 16 for each warp";
  }
  const int size = problem.packed ? 4 : size_of(problem.b.dtype);
  const int widest = problem.b.contiguous == Contiguous::neither ? 1 : problem.b.vector_bytes / size;
  if (!is_power_of_two(config.vector) || config.vector > widest)
    return fmt::format("b can be loaded in vectors of up to {}", widest);
  if (config.m > max_tokens || config.n != config.owners() * (loads_along_k(problem) ? 1 : config.vector)) {
    return fmt::format("a thread has up to {} rows of a, and the outputs that one load of b covers", max_tokens);
  }
  return "";
}

/// Of one workgroup's round, over all its threads. The integer dot's figures are fitted; the others are counted.
double instructions_of(const GemvConfig& config, const MatmulProblem& problem) {
  const bool is_integer = problem.arithmetic.int_dot;
  const double loading = is_integer ? 0.84 + 0.18 / config.vector : (problem.packed ? 4 : 0.3 + 0.5 / config.vector);
  const double multiplying = (is_integer ? 0.3 : 1.25) + (config.shuffle ? config.lanes / 32.0 : 0);
  const double staging = (is_integer ? 12 : 3) + (problem.norm ? 31 : 0);
  return config.lanes * config.k * (config.n * (loading + config.m * multiplying) + config.m * staging);
}

void add_for_threads(const MatmulProblem& problem, int m, int warps, std::vector<GemvConfig>& configs) {
  const bool is_integer = problem.arithmetic.int_dot;
  for (const int lanes : is_integer ? std::vector{4, 8, 16, 32} : std::vector{problem.arithmetic.k_pieces}) {
    for (const int k : is_integer ? std::vector{panel_depth} : std::vector{32, 128}) {
      for (const int vector : {1, 2, 4, 8}) {
        GemvConfig config{m, 0, k, warps, lanes, vector};
        config.n = config.owners() * (loads_along_k(problem) ? 1 : vector);
        // Fewer would waste most of each sector that they load.
        const int fewest = loads_along_k(problem) ? 4 : 32 / (problem.packed ? 4 : size_of(problem.b.dtype));
        if (config.n < fewest || config.n > 256) continue;
        configs.push_back(config);
        config.shuffle = true;
        if (lanes <= 8 || !is_integer) configs.push_back(config);
      }
    }
  }
}

std::vector<GemvConfig> all_configs(const MatmulProblem& problem, int rows) {
  std::vector<GemvConfig> configs;
  for (const int warps : {1, 2, 4, 8, 16}) {
    // Fewer rows are for when registers or shared memory run out.
    for (int m = std::min(rows, max_tokens); m >= 1; m /= 2) add_for_threads(problem, m, warps, configs);
    if (warps < 4) continue;
    for (int m = 8; m <= std::clamp(rows, 8, 32); m *= 2) {
      for (int lanes = 1; lanes <= warps; lanes *= 2) {
        for (const int n : {16, 32})
          configs.push_back({m, n * warps / lanes, panel_depth, warps, lanes, 1, false, true});
      }
    }
  }
  return configs;
}

}  // namespace

std::string refusal_of(const GemvConfig& config, const MatmulProblem& problem, const Target& target) {
  const Arithmetic& arithmetic = problem.arithmetic;
  if (uses_matrix_unit(arithmetic.contract))
    return fmt::format("the gemv family does not compute {}", name_of(arithmetic.contract));
  if (arithmetic.int_dot ? !problem.packed || config.k != panel_depth
                         : config.lanes != arithmetic.k_pieces || config.k % block_depth != 0) {
    return "a lane takes one of the k_pieces in steps of 32, or under integer dots a panel of 128";
  }
  if (std::string why = refusal_of_threads(config, problem, target); !why.empty()) return why;
  if (const int bytes = shared_bytes_of(config, problem); bytes > target.shared_bytes) {
    return fmt::format("it needs {} bytes of shared memory, and {} has {}", bytes, target.name, target.shared_bytes);
  }
  if (registers_of(config, problem) >
      std::min(target.max_registers_per_thread, target.registers_per_multiprocessor / config.threads())) {
    return "its step is too large for its threads' registers";
  }
  return refusal_of_loops([&] { return build_gemv(problem, config, target); }, problem, target);
}

double estimated_cycles(const GemvConfig& config, const MatmulProblem& problem, const Target& target) {
  constexpr double latency = 1200, threads_per_cycle = 128, memory_byte = 0.00059;
  constexpr double own_instruction = 0.26, unhidden = 0.58;
  // A norm's registers are free again before the products need theirs.
  const double registers_taken = problem.norm ? 0.62 : 0.88;
  const double tiles = tile_count(problem, config.m, config.n);
  const double each = std::max(std::ceil(tiles / target.multiprocessors), 1.0);
  const double rounds = std::ceil(static_cast<double>(problem.k) / (config.lanes * config.k));
  const double instructions = instructions_of(config, problem);
  const double registers = std::min<double>(registers_of(config, problem) * registers_taken, 255) * config.threads();
  const double resident = std::clamp<double>(std::min(static_cast<int>(target.registers_per_multiprocessor / registers),
                                                      target.shared_bytes / shared_bytes_of(config, problem)),
                                             1, each);
  const double weight_bytes =
      problem.packed ? 4.0 * packed_format_of(problem).slots() / panel_depth : size_of(problem.b.dtype);

  const double issuing = each * rounds * instructions / threads_per_cycle;
  const double waiting =
      std::ceil(each / resident) * rounds * (latency + own_instruction * instructions / config.threads());
  const double memory = static_cast<double>(problem.batch) * static_cast<double>(problem.n) *
                        static_cast<double>(problem.k) * weight_bytes * memory_byte;
  // A workgroup loads nothing while it multiplies, so only its neighbours keep memory busy meanwhile.
  return std::hypot(issuing, waiting, memory) + unhidden * issuing / resident;
}

std::vector<GemvConfig> gemv_space(const MatmulProblem& problem, const Target& target) {
  MatmulProblem rounded = problem;
  rounded.m = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(problem.m)));
  std::vector<GemvConfig> configs = all_configs(problem, static_cast<int>(rounded.m));
  std::erase_if(configs, [&](const GemvConfig& config) { return !refusal_of(config, problem, target).empty(); });
  std::ranges::stable_sort(configs, {},
                           [&](const GemvConfig& config) { return estimated_cycles(config, rounded, target); });
  return configs;
}

}  // namespace samebit
