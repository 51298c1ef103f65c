#include "schedules/attention_design.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/math.hpp"

namespace samebit {
namespace {

using enum AttentionFamily;

constexpr int most_warps = 12, most_stages = 8;
constexpr int half_instruction_rows = 8;

const MmaInstruction* instruction_for(const AttentionConfig& config, Format operands, const Target& target) {
  if (config.family == fma) return find_instruction(MmaUnit::thread, Format::f32);
  if (config.family != coop)
    return find_instruction(config.family == mma ? MmaUnit::warp : MmaUnit::warpgroup, operands);
  const auto [m, n, k] = config.instruction;
  return find_cooperative_instruction(target, m, n, k, operands);
}

/// A thread that multiplies alone reuses its loads best with about four rows.
ir::Tiling by_threads(const AttentionConfig& config, int cols, int lane_rows) {
  return {find_instruction(MmaUnit::thread, Format::f32),
          config.rows,
          cols,
          config.warps_down,
          config.warps_across,
          lane_rows};
}

ir::Tiling tiling_for(const AttentionConfig& config, const MmaInstruction* instruction, int cols, int warps_across) {
  if (config.family == fma) return by_threads(config, cols, std::clamp(config.rows / config.warps_down / 4, 1, 4));
  const bool is_half = config.family == mma && !config.is_sliced() && config.rows == half_instruction_rows;
  return {instruction, is_half ? 2 * config.rows : config.rows, cols, config.warps_down, warps_across};
}

ir::Region swizzled(const char* name, DType dtype, int rows, int cols, int stages) {
  return {name, dtype, rows, cols, stages, std::gcd(cols * size_of(dtype), 128)};
}

ir::Region padded(const char* name, DType dtype, int rows, int cols, int stages = 1) {
  return {name, dtype, rows, cols, stages, 0, 16};
}

bool is_tiled(const ir::Tiling& tiling) { return tiling.repeats(Axis::row) != 0 && tiling.repeats(Axis::col) != 0; }

int words_of(const ir::Tiling& tiling) { return tiling.rows * tiling.cols / (tiling.warps() * warp_size); }

std::string refusal_of_sliced(const AttentionDesign& design) {
  const AttentionConfig& config = design.config;
  if (config.slice % 16 != 0 || design.problem.shape.head_size % config.slice != 0 || design.piece % config.slice != 0)
    return "a slice is a multiple of 16 channels that divides the head, and in f32 each of its two pieces";
  return config.rows * attention_strands > design.threads() ? "a sliced schedule needs four threads for each row" : "";
}

std::string refusal_of_whole(const AttentionDesign& design) {
  const AttentionProblem& problem = design.problem;
  const AttentionConfig& config = design.config;
  if (size_of(problem.dtype()) != 2 ||
      std::min({problem.q.vector_bytes, problem.k.vector_bytes, problem.v.vector_bytes}) < 16)
    return "only a sliced schedule takes f32, or heads that are not contiguous and aligned to 16 bytes";
  if (config.family == wgmma &&
      (config.warps_down % 4 != 0 || design.sums.cols / config.warps_across % design.values.panel_cols() != 0)) {
    return "wgmma needs whole warpgroups down the rows, and whole panels of channels for each";
  }
  if (config.overlap && config.stages < 2) return "an overlap needs two stages";
  if (!config.has_loader()) return "";
  if (design.box_rows % 8 != 0 || (problem.is_paged && problem.has_kv_starts))
    return "TMA needs pages of a multiple of 8 slots, and sequences that start with a page";
  return problem.shape.page_size == 0 ? "TMA cannot describe an empty cache" : "";
}

}  // namespace

AttentionDesign::AttentionDesign(const AttentionProblem& problem, const AttentionConfig& config, const Target& target)
    : problem(problem),
      config(config),
      target(target),
      instruction(instruction_for(config, problem.arithmetic.operands, target)),
      // Without shared memory between the products, the warps across repeat each other's scores.
      scores(tiling_for(config, instruction, attention_block, config.is_sliced() ? config.warps_across : 1)),
      sums(tiling_for(config, instruction, problem.shape.head_size, config.warps_across)),
      own_sums(config.family == coop ? by_threads(config, problem.shape.head_size, 4) : sums),
      value_rows(attention_block),
      box_rows(
          static_cast<int>(problem.is_paged ? std::gcd(problem.shape.page_size, attention_block) : attention_block)),
      piece(
          static_cast<int>(piece_length(problem.shape.head_size, score_pieces(problem.dtype(), problem.arithmetic)))) {
  if (instruction == nullptr) return;
  const int head = problem.shape.head_size, rows = config.rows, stages = config.stages;
  const DType dtype = storage_of(instruction->operands);
  if (!config.is_sliced()) {
    queries = swizzled("query_tile", dtype, sums.rows, head, 1);
    keys = swizzled("key_tile", dtype, attention_block, head, stages);
    values = swizzled("value_tile", dtype, attention_block, head, stages);
    if (config.parked) parked_total = {"parked_total", DType::f32, rows * head / (4 * threads()), 4 * threads()};
    return;
  }
  // A thread that multiplies alone reads vectors across its lines.
  const auto operand = [&](const char* name, int lines, int depth, int count) {
    return config.family == fma ? padded(name, dtype, depth, round_up(lines, 4), count)
                                : padded(name, dtype, lines, depth, count);
  };
  const auto as_many_bytes = static_cast<unsigned>(attention_block * config.slice / head);
  value_rows = std::clamp(static_cast<int>(std::bit_floor(as_many_bytes)), instruction->k, int{attention_block});
  queries = operand("query_tile", rows, config.slice, stages);
  keys = operand("key_tile", attention_block, config.slice, stages);
  values = padded("value_tile", dtype, value_rows, head, stages);
  passed_scores = padded("passed_scores", DType::f32, rows, attention_block);
  passed_weights = operand("passed_weights", rows, attention_block, 1);
  if (config.family == coop) passed_sums = padded("passed_sums", DType::f32, rows, head);
  row_notes = {"row_notes", DType::f32, rows, 3};
}

int AttentionDesign::registers() const {
  const int of_sums = words_of(own_sums), of_scores = words_of(scores), head = problem.shape.head_size;
  const int live_sums = of_sums * config.rows / own_sums.rows;
  int count = of_sums + of_scores + (config.split ? 0 : (config.parked ? 4 : live_sums));
  if (!config.is_sliced()) {
    const int repeats = sums.repeats(Axis::row), live_rows = 2 * repeats * config.rows / sums.rows;
    count += of_scores / 2 + 7 * live_rows;
    if (config.family == mma) count += (repeats * head + attention_block + head / config.warps_across) / 4;
    return count + (config.has_loader() ? 20 : 40);
  }
  const auto in_transit = [&](const OperandLayout& layout, int elements) {
    return ceil_div(elements, threads()) * (layout.vector_bytes > 2 ? size_of(layout.dtype) : 4) / 4;
  };
  count += in_transit(problem.q, config.rows * config.slice) + in_transit(problem.k, attention_block * config.slice) +
           in_transit(problem.v, value_rows * head);
  return count + (config.family == coop ? of_sums : 0) + (piece < head ? of_scores : 0) +
         attention_block / attention_strands + 8 * own_sums.repeats(Axis::row) +
         (attention_block + head) / config.warps_across / 4 + 32;
}

int AttentionDesign::moved_registers() const {
  if (config.family != wgmma || config.warps() == 4) return 0;
  return config.warps() == 8 ? 232 : 160;
}

int AttentionDesign::shared_bytes() const {
  // Barriers, and where lanes meet if they cannot shuffle.
  int bytes = config.has_loader() ? 32 * config.stages : (target.has_warp_scope() ? 0 : 3 * 4 * threads());
  for (const ir::Region* region :
       {&queries, &keys, &values, &parked_total, &passed_scores, &passed_weights, &passed_sums, &row_notes})
    bytes += round_up(region->stages * region->stage_bytes(), 128);
  return bytes;
}

int AttentionDesign::resident_blocks() const {
  if (moved_registers() != 0) return registers() <= moved_registers() ? 1 : 0;
  if (registers() > target.max_registers_per_thread) return 0;
  constexpr int reserved_bytes = 1024;
  const int warps = target.registers_per_multiprocessor / (4 * warp_size * round_up(registers(), 8)) * 4;
  return std::min((target.shared_bytes + reserved_bytes) / (shared_bytes() + reserved_bytes),
                  warps / (config.warps() + (config.has_loader() ? 1 : 0)));
}

std::string AttentionDesign::refusal() const {
  const Contract contract = problem.arithmetic.contract;
  if (instruction == nullptr || !instruction->exists_on(target) ||
      instruction->contract_on(target, flushes(contract)) != contract) {
    return fmt::format("the {} family does not compute {} of {} on {}", name_of(config.family), name_of(contract),
                       name_of(problem.dtype()), target.name);
  }
  if (config.has_loader() && !target.has(Feature::tensor_copy)) return fmt::format("{} has no TMA", target.name);
  if (config.warps() > most_warps || config.stages > most_stages)
    return fmt::format("a block has at most {} warps that multiply, and {} stages", most_warps, most_stages);
  if (!is_tiled(scores) || !is_tiled(sums) || !is_tiled(own_sums))
    return fmt::format("{} does not divide its tile among its warps", instruction->name);
  if (problem.shape.group() % config.heads != 0 || config.heads > config.rows)
    return fmt::format("{} heads do not divide a group of {}, or exceed the rows", config.heads, problem.shape.group());
  if (problem.shape.queries * config.heads > max_extent) return "it cannot count so many rows";
  if (config.split && problem.shape.queries > max_split_queries)
    return fmt::format("a split takes at most {} queries of a sequence", max_split_queries);
  if (std::string why = config.is_sliced() ? refusal_of_sliced(*this) : refusal_of_whole(*this); !why.empty())
    return why;
  if (shared_bytes() > target.shared_bytes)
    return fmt::format("it needs {} bytes of shared memory, and {} has {}", shared_bytes(), target.name,
                       target.shared_bytes);
  return resident_blocks() == 0 ? fmt::format("it needs {} registers, which its threads do not have", registers()) : "";
}

}  // namespace samebit
