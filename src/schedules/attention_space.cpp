#include "schedules/attention_space.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/math.hpp"
#include "schedules/attention_interface.hpp"

namespace samebit {
namespace {

using enum AttentionFamily;
using Configs = std::vector<AttentionConfig>;

struct Tile {
  int rows, warps_down, warps_across;

  [[nodiscard]] AttentionConfig of(AttentionFamily family, int stages, int slice = 0) const {
    return {family, rows, 1, warps_down, warps_across, stages, slice};
  }
};

/// Each config, and a copy of it with the flag.
Configs also(Configs configs, bool AttentionConfig::*flag) {
  const std::size_t count = configs.size();
  configs.reserve(2 * count);
  for (std::size_t index = 0; index < count; ++index) configs.emplace_back(configs[index]).*flag = true;
  return configs;
}

Configs crossed(AttentionFamily family, std::initializer_list<Tile> tiles, std::initializer_list<int> stage_counts,
                std::initializer_list<int> slices = {0}) {
  Configs configs;
  for (const Tile& tile : tiles) {
    for (const int stages : stage_counts) {
      for (const int slice : slices) configs.push_back(tile.of(family, stages, slice));
    }
  }
  return configs;
}

/// Without their heads and their split.
Configs tiles_for(const AttentionProblem& problem, const Target& target) {
  if (!uses_matrix_unit(problem.arithmetic.contract))
    return crossed(fma, {{4, 2, 2}, {4, 4, 1}, {16, 4, 1}, {32, 4, 1}, {64, 8, 1}}, {1}, {16, 32});
  Configs all;
  const auto add = [&](const Configs& more) { all.insert(all.end(), more.begin(), more.end()); };
  for (const CooperativeMatrix& matrix : target.cooperative_matrices) {
    if (matrix.operands != problem.arithmetic.operands) continue;
    for (AttentionConfig config : crossed(coop, {{16, 1, 2}, {16, 1, 4}, {32, 2, 2}}, {1}, {16, 32, 64})) {
      config.instruction = {matrix.m, matrix.n, matrix.k};
      all.push_back(config);
    }
  }
  if (!target.has(Feature::warp_matrix)) return all;
  add(crossed(mma, {{16, 1, 4}, {32, 2, 2}, {64, 4, 2}}, {1}, {32}));
  const Configs few_rows =
      crossed(mma, {{8, 1, 1}, {8, 1, 2}, {8, 1, 4}, {16, 1, 2}, {16, 1, 4}, {32, 2, 2}}, {1, 2, 3});
  const Configs many_rows = crossed(mma, {{64, 4, 1}, {64, 4, 2}, {128, 8, 1}}, {1, 2});
  add(also(few_rows, &AttentionConfig::tma));
  add(also(also(many_rows, &AttentionConfig::tma), &AttentionConfig::parked));
  const Configs by_warpgroups = crossed(wgmma, {{64, 4, 1}, {64, 4, 2}, {128, 8, 1}, {192, 12, 1}}, {1, 2, 4});
  add(also(also(by_warpgroups, &AttentionConfig::parked), &AttentionConfig::overlap));
  return all;
}

/// Packing more heads never costs a load, and leaves fewer masked keys in a tile.
int heads_for(const AttentionShape& shape, int rows) {
  auto heads = static_cast<int>(std::min<std::int64_t>(shape.group(), rows));
  while (shape.group() % heads != 0) --heads;
  return heads;
}

/// Cycles for one block of keys: of a thread block that runs alone, and of a multiprocessor that is kept busy.
struct StepCost {
  double alone, busy;
};

StepCost step_cost(const AttentionDesign& design) {
  const AttentionConfig& config = design.config;
  const double head = design.problem.shape.head_size, rows = design.sums.rows;
  const double bytes = 2 * attention_block * head * size_of(design.problem.dtype());
  const double per_cycle = config.family == fma ? 60 : (config.family == wgmma ? 2048 : 1200);
  const double repeats = config.is_sliced() ? 1 : config.warps_across;
  const double products = (1 + repeats) * rows * attention_block * head / per_cycle;
  const double weights = config.rows * (attention_block * 15 * repeats + head) / 128;
  const double copies = config.has_loader() ? 0 : bytes / (config.is_sliced() ? 24 : 128);
  const double schedulers = std::min(config.warps(), 4) / 4.0;
  double latency = config.stages > 1 ? 600 : (config.has_loader() ? 900 : 1500);
  if (config.is_sliced()) latency = 300 * (head / config.slice + 1.0 * attention_block / design.value_rows);
  // wgmma keeps a scheduler from other arithmetic for about two thirds of its time.
  const double work = weights + copies + products * (config.family == wgmma ? 0.7 : 1);
  const int warps = config.warps() * design.resident_blocks();
  double busy = work * (1 + 0.8 / warps) + (config.has_loader() ? 40 : 0);
  if (config.family == wgmma && config.overlap == (warps >= 12 || config.parked)) busy *= 1.04;
  if (config.family == wgmma && config.warps() == 4) busy *= 1.06;
  const double loading = (bytes + 1000) / std::min(config.stages * 20, 48);
  if (config.family == wgmma) latency += 300 + (config.parked ? 150 : 0);
  if (config.overlap) latency *= head <= 128 ? 0.7 : 1.2;
  const double alone = work / schedulers + latency / std::ceil(config.warps() / 4.0);
  return {std::max(loading, alone), std::max(busy, bytes / 40)};
}

/// In cycles, with constants set by hand from sweeps on an H100. It only picks candidates and defaults.
double estimate(const AttentionDesign& design) {
  const AttentionConfig& config = design.config;
  const AttentionShape& shape = design.problem.shape;
  const double processors = design.target.multiprocessors;
  const auto capacity = static_cast<double>(shape.capacity()), queries = static_cast<double>(shape.queries);
  const double tile_queries = std::min(queries, 1.0 * config.rows / config.heads);
  const double reached = std::min(capacity, static_cast<double>(shape.back + shape.ahead) + tile_queries);
  const double mean_keys =
      shape.ahead > 0 ? reached : std::clamp(capacity - (queries - tile_queries) / 2, 0.0, reached);
  const double parts = config.split ? std::ceil(std::max(reached, 1.0) / attention_segment) : 1;
  const double blocks = attention_blocks(design.problem, config), resident = design.resident_blocks();
  const double steps = mean_keys / parts / attention_block + 0.5;
  const StepCost step = step_cost(design);
  const double start = 2500, lifetime = start + steps * step.alone;
  const double memory = static_cast<double>(shape.batch * shape.kv_heads) * reached * shape.head_size * 2 *
                        size_of(design.problem.dtype()) / (13 * processors);
  const double waves = std::max(blocks / (processors * resident), 1.0);
  const double per_processor = blocks < 3 * processors ? std::ceil(blocks / processors) : blocks / processors;
  const std::array bounds{(waves < 3 ? std::ceil(waves) : waves) * lifetime,
                          per_processor * (start * (1 + 1 / resident) / 2 + steps * step.busy), memory};
  double sum = 0;
  for (const double bound : bounds) sum += std::pow(bound, 12);
  return std::pow(sum, 1.0 / 12) + (config.split ? 3000 + 0.03 * memory : 0);
}

}  // namespace

double attention_blocks(const AttentionProblem& problem, const AttentionConfig& config) {
  const AttentionShape& shape = problem.shape;
  const std::int64_t tiles =
      ceil_div<std::int64_t>(shape.queries * config.heads, config.rows) * (shape.heads / config.heads);
  const std::int64_t parts = config.split ? visible_segments(shape, problem.has_kv_starts) : 1;
  return static_cast<double>(tiles) * static_cast<double>(shape.batch * parts);
}

Configs attention_configs(const AttentionProblem& problem, const Target& target) {
  constexpr std::size_t most_by_estimate = 12;
  const AttentionShape& shape = problem.shape;
  std::multimap<double, AttentionConfig> ranked;
  for (AttentionConfig config : also(tiles_for(problem, target), &AttentionConfig::split)) {
    if (config.split && (config.parked || visible_segments(shape, problem.has_kv_starts) == 1)) continue;
    config.heads = heads_for(shape, config.rows);
    const AttentionDesign design(problem, config, target);
    if (design.refusal().empty()) ranked.emplace(estimate(design), config);
  }
  Configs configs;
  // The estimate may misjudge a whole kind, so the best of each is timed unless it is hopeless.
  std::map<std::tuple<AttentionFamily, bool, bool, bool>, int> of_kind;
  bool has_one_pass = false;
  for (const auto& [cycles, config] : ranked) {
    const bool is_first = of_kind[{config.family, config.is_sliced(), config.has_loader(), config.split}]++ == 0;
    const bool is_needed = !config.split && !has_one_pass;
    if (configs.size() >= most_by_estimate && !is_needed && !(is_first && cycles < 3 * ranked.begin()->first)) continue;
    configs.push_back(config);
    has_one_pass |= !config.split;
  }
  // Fewer packed heads make more blocks of a short call.
  if (!configs.empty() && configs.front().heads > 1) configs.emplace_back(AttentionConfig(configs.front())).heads = 1;
  return configs;
}

}  // namespace samebit
