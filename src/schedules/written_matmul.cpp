#include "schedules/written_matmul.hpp"

#include <algorithm>
#include <numeric>

#include "compiler/facts.hpp"
#include "compiler/ir/builder.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/verify/checks.hpp"
#include "schedules/matmul_interface.hpp"

namespace samebit::written {
namespace {

using ir::Expr;
using ir::Fault;
using Operand = MatmulSchedule::Operand;

/// Of a thread, with its loops unrolled. The largest shipped kernel has about a third as many.
constexpr std::int64_t max_instructions = 1 << 15;
/// Instructions times warps times the steps of all the cases that are tried.
constexpr std::int64_t max_work = 1 << 24;

ir::Tiling tiling_of(const MatmulSchedule::Block& block, const Arithmetic& arithmetic) {
  const MmaInstruction* instruction = uses_matrix_unit(arithmetic.contract)
                                          ? find_instruction(MmaUnit::warp, arithmetic.operands)
                                          : find_instruction(MmaUnit::thread, Format::f32);
  ir::Tiling tiling{instruction, block.m, block.n, block.warps_m, block.warps_n};
  // The nearer a warp's lanes are to a square, the fewer operands each loads.
  for (const int lane_rows : {4, 8, 2, 16, 1, 32}) {
    tiling.lane_rows = lane_rows;
    if (tiling.repeats(Axis::row) != 0 && tiling.repeats(Axis::col) != 0) break;
  }
  return tiling;
}

class Translation {
 public:
  Translation(const Matmul& matmul, const MatmulProblem& problem)
      : matmul_(matmul),
        problem_(problem),
        in_(problem, {}),
        kernel_(matmul.name),
        tiling_(tiling_of(matmul.block, problem.arithmetic)),
        multiplied_(storage_of(tiling_.instruction->operands)),
        counters_(matmul.counts.size()) {
    first_m_ = kernel_.tile_axis("first_m", in_.m, matmul.block.m);
    first_n_ = kernel_.tile_axis("first_n", in_.n, matmul.block.n);
    matrix_ = kernel_.tile_axis("matrix", in_.batch, 1);
    const std::string role = kernel_.role("block", tiling_.warps());
    for (const Tile& tile : matmul.tiles) tiles_.push_back(kernel_.region(region_of(tile), tile.options.k_is_outer));
    for (const Ring& ring : matmul.rings) {
      std::vector<ir::SharedTile> members(ring.tiles.size());
      std::ranges::transform(ring.tiles, members.begin(), [&](int id) { return tiles_[id]; });
      rings_.push_back(kernel_.ring(ring.name, members, role, role));
    }
    add(matmul.body);
    schedule = {in_.declared, {kernel_.finish()}};
  }

  /// One case of whole tiles for each number of steps, until every fill has reached into K and every tile has gone
  /// round its stages twice. From then on, a step does what an earlier one did.
  [[nodiscard]] std::vector<ir::Scalars> cases() const {
    int stages = 1;
    for (const Tile& tile : matmul_.tiles) stages = std::max(stages, tile.options.stages);
    const int multiple = multiple_of(in_.k);
    const std::int64_t step = matmul_.step != 0 ? matmul_.step : reach_ + 1;
    const std::int64_t last =
        reach_ + (matmul_.step != 0 ? 2 * stages + 2 : 1) * std::max<std::int64_t>(step, multiple);
    if (last + step >= ir::max_checked_extent) return {};

    ir::Scalars scalars{};
    for (const Expr& one : {in_.batch, in_.a_batch, in_.b_batch}) scalars.at(one->value) = 1;
    scalars.at(in_.m->value) = std::lcm(matmul_.block.m, multiple_of(in_.m));
    scalars.at(in_.n->value) = std::lcm(matmul_.block.n, multiple_of(in_.n));
    std::vector<ir::Scalars> cases;
    for (std::int64_t k = 0; k < last + step; k += step) {
      scalars.at(in_.k->value) = static_cast<int>(k / multiple * multiple);
      if (cases.empty() || cases.back() != scalars) cases.push_back(scalars);
    }
    return cases;
  }

  /// How often a warp goes through the body in such a case.
  [[nodiscard]] std::int64_t passes(const ir::Scalars& scalars) const {
    const int steps = matmul_.step != 0 ? ceil_div(scalars.at(in_.k->value), matmul_.step) : 1;
    return std::int64_t{steps} * tiling_.warps() * ir::count_tiles(schedule.kernels[0].work, scalars.data());
  }

  ir::Schedule schedule;
  ir::Findings findings;

 private:
  [[nodiscard]] ir::Region region_of(const Tile& tile) const {
    const int lines = tile.operand == Operand::a ? matmul_.block.m : matmul_.block.n;
    const MatmulSchedule::TileOptions& options = tile.options;
    return {.name = tile.name,
            .dtype = options.dtype.value_or(multiplied_),
            .rows = options.k_is_outer ? tile.depth : lines,
            .cols = options.k_is_outer ? lines : tile.depth,
            .stages = options.stages,
            .swizzle_bytes = options.swizzle_bytes,
            .padding_bytes = options.padding_bytes};
  }

  /// What the tensors' alignment makes an extent a multiple of.
  [[nodiscard]] int multiple_of(const Expr& extent) const {
    int multiple = 1;
    for (const ir::GlobalTensor& tensor : in_.declared.tensors) {
      if (tensor.contiguous_axis >= 0 && same(tensor.extents[tensor.contiguous_axis], extent))
        multiple = std::max(multiple, tensor.vector_width());
    }
    return multiple;
  }

  [[nodiscard]] Expr value_of(const Index& index) const {
    Expr value = 0;
    for (const auto& [loop, factor] : index.factors) value = value + counters_[loop] * factor;
    return value + index.constant;
  }

  /// Each term is reduced first, so that no K makes the sum wrap.
  [[nodiscard]] ir::SharedTile stage_of(int id, const std::optional<Index>& stage) const {
    ir::SharedTile tile = tiles_[id];
    if (!stage) return tile;
    const int stages = matmul_.tiles[id].options.stages;
    Expr value = 0;
    for (const auto& [loop, factor] : stage->factors) value = value + counters_[loop] % stages * (factor % stages);
    tile.stage = (value + stage->constant % stages) % stages;
    return tile;
  }

  void add(const Statements& statements) {
    for (const Statement& statement : statements) std::visit([&](const auto& kind) { add(kind); }, statement.kind);
  }

  void add(const Loop& loop) {
    const int count = matmul_.counts[loop.loop];
    const auto body = [&](const Expr& counter) {
      counters_[loop.loop] = counter;
      add(loop.body);
    };
    if (count == 0) return kernel_.loop("step", tiles_of(in_.k, matmul_.step), body);
    kernel_.loop("repeat", count, body, true);
  }

  void add(const Hold& hold) {
    if (hold.end == ir::End::producer) return kernel_.produce(rings_[hold.ring], [&] { add(hold.body); });
    kernel_.consume(rings_[hold.ring], [&] { add(hold.body); });
  }

  void add(const Fill& fill) {
    const Tile& tile = matmul_.tiles[fill.tile];
    std::int64_t reach = fill.k.constant + tile.depth;
    for (const auto& [loop, factor] : fill.k.factors) {
      reach += std::int64_t{factor} * std::max(matmul_.counts[loop] - 1, 0);
      if (matmul_.counts[loop] != 0 || factor == matmul_.step) continue;
      findings.add(Fault::k_order, tile.name, "its fill moves {} along K in a step of {}", factor, matmul_.step);
    }
    reach_ = std::max(reach_, reach);

    const Expr k = value_of(fill.k);
    const bool is_a = tile.operand == Operand::a;
    const Format operands = problem_.arithmetic.operands;
    kernel_.add(ir::Copy{stage_of(fill.tile, fill.stage),
                         is_a ? ir::GlobalTile{"a", {min(matrix_, in_.a_batch - 1), first_m_, k}, 1, 2}
                              : ir::GlobalTile{"b", {min(matrix_, in_.b_batch - 1), k, first_n_}, 2, 1},
                         tile.options.async_copy ? ir::Engine::async_copy : ir::Engine::threads,
                         operands == format_of((is_a ? problem_.a : problem_.b).dtype) ? Format::f32 : operands});
  }

  void add(const Load& load) {
    const Tile& tile = matmul_.tiles[load.tile];
    const auto declare = [&](std::string_view what, DType dtype) {
      return kernel_.fragment(fmt::format("{} {} of {}", what, fragments_.size(), tile.name), dtype,
                              tile.operand == Operand::a ? ir::LayoutKind::operand_a : ir::LayoutKind::operand_b,
                              tiling_, load.depth);
    };
    std::int64_t end = load.first.constant + load.depth;
    for (const auto& [loop, factor] : load.first.factors)
      end += matmul_.counts[loop] == 0 ? max_extent : std::int64_t{factor} * (matmul_.counts[loop] - 1);
    if (end > tile.depth)
      findings.add(Fault::out_of_bounds, tile.name, "a load reaches past its depth of {}", tile.depth);

    const DType staged = tile.options.dtype.value_or(multiplied_);
    ir::FragmentTile fragment = declare("fragment", staged);
    kernel_.add(ir::Copy{fragment, stage_of(load.tile, load.stage).at(0, value_of(load.first))});
    if (staged != multiplied_) {
      const ir::FragmentTile loaded = std::exchange(fragment, declare("converted fragment", multiplied_));
      kernel_.map(fragment, {loaded}, [](const ir::Element& element) { return element[0]; });
    }
    fragments_.emplace_back(fragment, load.depth);
  }

  void add(const Clear& /*sum*/) {
    sums_.push_back(
        kernel_.fragment(fmt::format("sum {}", sums_.size()), DType::f32, ir::LayoutKind::accumulator, tiling_));
    kernel_.fill(sums_.back(), 0);
  }

  void add(const Multiply& multiply) {
    const auto& [a, depth] = fragments_[multiply.a];
    kernel_.add(ir::Mma{sums_[multiply.sum], a, fragments_[multiply.b].first, depth});
  }

  void add(const Store& store) {
    const ir::FragmentTile& sum = sums_[store.sum];
    kernel_.map(sum, {sum}, [&](const ir::Element& element) {
      return epilogue(problem_, in_, element[0], {matrix_, first_m_ + element.row, first_n_ + element.col});
    });
    kernel_.add(ir::Copy{ir::GlobalTile{"out", {matrix_, first_m_, first_n_}, 1, 2}, sum});
  }

  void add(const ir::Synchronize& barrier) { kernel_.add(barrier); }

  const Matmul& matmul_;
  const MatmulProblem& problem_;
  const MatmulInterface in_;
  ir::KernelBuilder kernel_;
  const ir::Tiling tiling_;
  const DType multiplied_;
  Expr first_m_, first_n_, matrix_;
  std::vector<Expr> counters_;
  std::vector<ir::SharedTile> tiles_;
  std::vector<ir::Ring> rings_;
  std::vector<std::pair<ir::FragmentTile, int>> fragments_;  ///< With their depths.
  std::vector<ir::FragmentTile> sums_;
  std::int64_t reach_ = 0;  ///< How far along K the fills of the first step go.
};

/// The verifier interprets even a kernel that is over its budgets, to find more. One far beyond them is not worth it.
bool is_far_over_budget(const ir::Kernel& kernel, const Target& target) {
  std::int64_t words = 0;
  for (const ir::RegisterArray& array : kernel.registers) words += array.words;
  return kernel.shared_bytes > 4 * target.shared_bytes || words > 4 * target.max_registers_per_thread ||
         kernel.warps() * warp_size > target.max_threads;
}

}  // namespace

Verification verify(const Matmul& matmul, const MatmulProblem& problem, const Target& target) {
  Translation translation(matmul, problem);
  ir::Findings& findings = translation.findings;
  const ir::Program program = ir::lower(translation.schedule, target, findings);
  const ir::Kernel& kernel = program.kernels[0];
  const std::vector<ir::Scalars> cases = translation.cases();
  const std::int64_t instructions = ir::unrolled_size(kernel);
  std::int64_t passes = 0;
  for (const ir::Scalars& scalars : cases) passes += translation.passes(scalars);

  if (instructions > max_instructions) {
    findings.add(Fault::too_large, matmul.name, "it unrolls to {} instructions, and the limit is {}", instructions,
                 max_instructions);
  } else if (cases.empty() || instructions * passes > max_work) {
    findings.add(Fault::too_large, matmul.name,
                 "it would take too long to verify; use fewer stages or warps, or fill less far ahead");
  }
  if (!findings.empty() || is_far_over_budget(kernel, target)) ir::check_resources(kernel, target, findings);
  if (!findings.empty()) return {std::move(findings), std::nullopt};
  return samebit::verify(translation.schedule, target, cases);
}

}  // namespace samebit::written
