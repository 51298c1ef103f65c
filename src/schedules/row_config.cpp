#include "schedules/row_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

#include "schedules/row_sums.hpp"

namespace samebit {
namespace {

using enum RowFamily;

constexpr std::array<std::string_view, 4> family_names{"held", "loop", "split", "map"};
/// Each warp of a split reads the totals of all its row's chunks.
constexpr std::int64_t max_split_cols = 1 << 22;

bool is_well_formed(const RowConfig& config) {
  if (std::min({config.threads, config.rows, config.groups}) < 1 || config.groups > 16) return false;
  if (config.threads * config.rows % warp_size != 0) return false;
  if (config.family == map) return is_power_of_two(config.threads);
  if (config.threads < warp_size) return config.family == held && is_power_of_two(config.threads) && config.groups == 1;
  if (config.threads % warp_size != 0) return false;
  if (config.family != held) return config.rows == 1 && config.groups == groups_per_chunk;
  if (config.is_thin()) return config.threads % thin_spread.threads == 0;
  return config.groups % groups_per_chunk == 0 || (config.threads == warp_size && config.groups < groups_per_chunk);
}

int power_of_two_from(std::int64_t value) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1))));
}

/// Warps come in few counts, so that a program meets few kernels: four in each octave.
int warps_for(std::int64_t chunks) {
  return static_cast<int>(round_up<std::int64_t>(chunks, std::max(power_of_two_from(chunks) / 8, 1)));
}

std::vector<RowConfig> map_configs(const RowProblem& problem) {
  const bool is_rope = problem.op == RowOp::rope;
  const std::int64_t cols = problem.extents[problem.op == RowOp::rope_tables ? RowAxis::pairs : RowAxis::cols];
  const int needed = power_of_two_from(ceil_div<std::int64_t>(cols, is_rope ? 2 * group_size : group_size));
  const int most_rows = is_rope ? power_of_two_from(problem.extents[RowAxis::heads]) : warp_size * warp_size;
  std::vector<RowConfig> configs;
  // Small work waits for its slowest thread; large work gains from more loads in flight.
  const bool is_small = std::int64_t{power_of_two_from(problem.extents[RowAxis::rows])} * needed <= 1 << 18;
  for (const int groups : is_small ? std::array{1, 2, 4} : std::array{4, 2, 1}) {
    for (const int block : {128, 256}) {
      const int threads = std::clamp(needed / groups, 1, block);
      if (groups > needed) continue;
      configs.push_back(
          {map, threads, std::max(std::min(block / threads, most_rows), ceil_div(warp_size, threads)), groups});
    }
  }
  return configs;
}

std::vector<RowConfig> held_configs(std::int64_t cols, bool has_many_rows) {
  if (cols <= row_chunk) {
    const int threads = std::min(power_of_two_from(ceil_div<std::int64_t>(cols, group_size)), warp_size);
    const int groups = std::max(ceil_div(static_cast<int>(cols), chunk_strands), 1);
    return {{held, threads, 128 / threads, groups},
            {held, threads, 256 / threads, groups},
            {held, threads, 64 / threads, groups}};
  }
  const std::int64_t chunks = ceil_div<std::int64_t>(cols, row_chunk);
  // With more than two chunks for each warp, or more chunks than warps can be, registers spill and a loop is faster.
  if (chunks > warp_size) return {};
  std::vector<RowConfig> configs;
  for (const int each : chunks > 16 ? std::array{2, 1} : std::array{1, 2}) {
    const int warps = warps_for(ceil_div<std::int64_t>(chunks, each));
    for (const int rows : has_many_rows ? std::array{2, 1} : std::array{1, 2}) {
      if (rows == 1 || warps <= 4) configs.push_back({held, warps * warp_size, rows, each * groups_per_chunk});
    }
  }
  return configs;
}

}  // namespace

int RowConfig::cols() const { return threads * groups * group_size; }

std::string_view name_of(RowFamily family) { return family_names.at(static_cast<std::size_t>(family)); }

std::string name_of(const RowConfig& config) {
  std::string name = fmt::format("{}-t{}", name_of(config.family), config.threads);
  if (config.family == held || config.family == map) name += fmt::format("-r{}-v{}", config.rows, config.groups);
  return name;
}

std::optional<RowConfig> parse_row_config(std::string_view name) {
  const std::string_view prefix = name.substr(0, name.find('-'));
  const auto* family = std::ranges::find(family_names, prefix);
  if (family == family_names.end()) return std::nullopt;
  RowConfig config{.family = static_cast<RowFamily>(family - family_names.begin())};
  const std::string rest(name.substr(prefix.size()));
  const int fields = std::sscanf(rest.c_str(), "-t%4d-r%4d-v%4d", &config.threads, &config.rows, &config.groups);
  return fields > 0 && is_well_formed(config) && name_of(config) == name ? std::optional(config) : std::nullopt;
}

bool has_row_result(RowOp op) { return info_of(op).tensors.back().axes.size() == 1; }

int run_of(const RowProblem& problem, const RowConfig& config, const Target& target) {
  if (problem.op == RowOp::rope || problem.op == RowOp::sample) return group_size;
  if (config.family != map && !target.has_warp_scope()) return group_size;
  int run = group_size;
  for (const RowTensorInfo& tensor : info_of(problem.op).tensors) {
    if (!problem.has(tensor.slot) || tensor.axes.size() < 2) continue;
    run = std::min(run, problem[tensor.slot].vector_bytes / size_of(problem[tensor.slot].dtype));
  }
  return std::max(run, group_size / config.threads);
}

int registers_of(const RowProblem& problem, const RowConfig& config, const Target& target) {
  const int run = run_of(problem, config, target);
  int words = 0;
  for (const RowTensorInfo& tensor : info_of(problem.op).tensors) {
    if (tensor.is_output || !problem.has(tensor.slot) || tensor.axes.back() == RowAxis::rows) continue;
    const OperandLayout& layout = problem[tensor.slot];
    words += Groups::words_of_one(layout.dtype, std::min(layout.vector_bytes / size_of(layout.dtype), run));
  }
  if (problem.op == RowOp::sample) return 64;
  return words * (problem.op == RowOp::rope ? 3 : config.groups) + 32;
}

std::string refusal_of(const RowProblem& problem, const RowConfig& config, const Target& target) {
  const RowOpInfo& info = info_of(problem.op);
  const std::int64_t cols = problem.extents[RowAxis::cols];
  if (info.reduces == (config.family == map))
    return info.reduces ? "this op sums along its rows" : "this op sums nothing";
  if (problem.op == RowOp::sample && config.family != loop) return "sample has only loop schedules";
  if (problem.op == RowOp::rope && config.groups != 1) return "a thread of rope turns one group of pairs";
  if (config.warps() * warp_size > target.max_threads) {
    return fmt::format("it has {} threads, and {} allows {}", config.warps() * warp_size, target.name,
                       target.max_threads);
  }
  if (config.family == held && cols > config.cols()) {
    return fmt::format("it holds {} elements of a row, and there are {}", config.cols(), cols);
  }
  const ir::Kernel outline{.roles = {{"all", 0, config.warps()}}};
  if (const int needed = registers_of(problem, config, target); needed > outline.launch_registers(target)) {
    return fmt::format("it needs {} registers and has {}", needed, outline.launch_registers(target));
  }
  if (config.family != split) return {};
  if (cols == 0 || (cols > max_split_cols && problem.op != RowOp::sum && problem.op != RowOp::mean)) {
    return fmt::format("it takes rows of 1 to {} elements", max_split_cols);
  }
  const std::int64_t blocks = problem.extents[RowAxis::rows] * ceil_div<std::int64_t>(cols, config.cols());
  return blocks > ir::max_tiles ? fmt::format("it needs more than {} blocks", ir::max_tiles) : "";
}

std::vector<RowConfig> row_configs(const RowProblem& problem, const Target& target) {
  if (!info_of(problem.op).reduces) return map_configs(problem);
  const std::int64_t cols = problem.extents[RowAxis::cols];
  const int rows = power_of_two_from(problem.extents[RowAxis::rows]);
  const int chunks = power_of_two_from(ceil_div<std::int64_t>(cols, row_chunk));
  std::vector<RowConfig> configs = held_configs(cols, rows > 8 * target.multiprocessors);
  for (int warps = std::min(chunks, warp_size), count = 0; warps >= 1 && count < 3; warps /= 2, ++count) {
    configs.push_back({loop, warps * warp_size});
  }
  // A held row this long fills a multiprocessor, whose loads and arithmetic then take turns. Two smaller blocks
  // overlap, and 16-bit rows are still in the cache when they are read again.
  if (chunks == warp_size && rows > target.multiprocessors && size_of(problem[RowSlot::x].dtype) == 2) {
    configs.insert(configs.begin(), {loop, 512});
  }
  // With few rows, the time is that of one thread's instructions.
  if (cols > row_chunk / 2 && chunks * thin_spread.threads <= target.max_threads && target.has_warp_scope()) {
    configs.insert(rows <= target.multiprocessors ? configs.begin() : configs.end(),
                   {held, warps_for(ceil_div<std::int64_t>(cols, row_chunk)) * thin_spread.threads, 1, 1});
  }
  if (chunks < 16 || rows > 2 * target.multiprocessors) return configs;
  // Its further launches pay off once a row keeps a block busy for longer than they take, and the device is mostly
  // idle.
  const bool leads = chunks >= warp_size && rows <= target.multiprocessors / (chunks == warp_size ? 16 : 2);
  configs.insert(leads ? configs.begin() : configs.end(), {{split, 128}, {split, 32}, {split, 256}});
  return configs;
}

}  // namespace samebit
