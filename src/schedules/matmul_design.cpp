#include "schedules/matmul_design.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/facts.hpp"
#include "compiler/lower/lower.hpp"
#include "schedules/matmul_builder.hpp"
#include "schedules/packed_code.hpp"
#include "schedules/row_sums.hpp"

namespace samebit {
namespace {

using ir::Engine;

constexpr int max_warps = 16;
constexpr int max_stages = 32;
constexpr int max_cluster = 4;
/// Beyond this, the addresses of a thread's loads no longer stay in registers.
constexpr int max_accesses = 32;
constexpr int max_registers_in_transit = 64;
constexpr int bytes_per_stage_of_barriers = 16;

MmaUnit unit_of(MatmulFamily family) {
  if (family == MatmulFamily::fma) return MmaUnit::thread;
  return family == MatmulFamily::wgmma ? MmaUnit::warpgroup : MmaUnit::warp;
}

/// The narrowest type that holds an operand's values exactly, once they are rounded as the call asks.
DType exact_type(const OperandLayout& layout, Format operands) {
  return operands == Format::f32 ? layout.dtype : storage_of(operands);
}

const MmaInstruction* instruction_of(const MatmulProblem& problem, const MatmulConfig& config, const Target& target) {
  const Format operands = problem.arithmetic.operands;
  if (!config.is_cooperative()) {
    const MmaUnit unit = unit_of(config.family);
    return find_instruction(unit, unit == MmaUnit::thread ? Format::f32 : operands);
  }
  const auto find = [&](Format format) {
    return find_cooperative_instruction(target, config.instruction[0], config.instruction[1], config.instruction[2],
                                        format);
  };
  if (uses_matrix_unit(problem.arithmetic.contract)) return find(operands);
  // A chain of fma is the same whichever type its operands wait in.
  const DType narrowest = exact_type(problem.a, operands);
  const MmaInstruction* narrow = narrowest == exact_type(problem.b, operands) ? find(format_of(narrowest)) : nullptr;
  const Contract contract = problem.arithmetic.contract;
  return narrow != nullptr && narrow->contract_on(target, flushes(contract)) == contract ? narrow : find(Format::f32);
}

ir::Tiling tiling_of(const MatmulProblem& problem, const MatmulConfig& config, const Target& target) {
  const MmaInstruction* instruction = instruction_of(problem, config, target);
  if (config.is_swapped()) return {instruction, config.n, config.m, config.warps_n, config.warps_m};
  return {instruction,       config.m,       config.n,
          config.warps_m,    config.warps_n, config.m / config.warps_m >= 16 ? 4 : 1,
          config.interleaved};
}

int swizzle_for(int row_bytes) { return row_bytes % 32 == 0 ? std::gcd(row_bytes, 128) : 0; }

OperandRoute route_of(const MatmulProblem& problem, const MatmulConfig& config, const ir::Tiling& tiling,
                      const Target& target, bool is_a) {
  const OperandLayout& layout = is_a ? problem.a : problem.b;
  const int lines = is_a ? config.m : config.n;
  const bool k_is_contiguous = layout.contiguous == (is_a ? Contiguous::along_row : Contiguous::along_column);
  const bool lines_are_contiguous = !k_is_contiguous && layout.contiguous != Contiguous::neither;
  const bool is_fma = config.family == MatmulFamily::fma;
  const Format operands = problem.arithmetic.operands;

  const bool is_padded = is_fma || config.is_cooperative();
  const DType multiplied = tiling.instruction == nullptr ? DType::f32 : storage_of(tiling.instruction->operands);

  OperandRoute route{.rounding = operands == format_of(layout.dtype) ? Format::f32 : operands};
  // A thread that multiplies alone reads vectors across its lines, or along K if it has but one.
  route.transposed = is_fma ? tiling.repeats(is_a ? Axis::row : Axis::col) > 1 : lines_are_contiguous;
  ir::Region& region = route.region;
  region = {.name = is_a ? "a_tile" : "b_tile",
            .dtype = config.half ? exact_type(layout, operands) : multiplied,
            .rows = route.transposed ? config.k : lines,
            .cols = route.transposed ? lines : config.k,
            .stages = config.stages};
  region.swizzle_bytes = is_padded ? 0 : swizzle_for(region.row_bytes());
  region.padding_bytes = is_padded ? 16 : 0;

  if (is_a ? problem.norm.has_value() : problem.packed.has_value()) return route;

  const bool keeps_bytes = region.dtype == layout.dtype && (route.transposed ? lines_are_contiguous : k_is_contiguous);
  if (config.has_loader() && keeps_bytes && layout.vector_bytes == 16) {
    route.engine = Engine::tensor_copy;
    return route;
  }
  const int size = size_of(layout.dtype);
  const int width = std::gcd(layout.vector_bytes / size, lines_are_contiguous ? lines : config.k);
  route.accesses = ceil_div(lines * config.k / width, (config.warps() + config.copiers) * warp_size);
  if (target.has(Feature::async_copy) && keeps_bytes && route.rounding == Format::f32 && width * size >= 4) {
    route.engine = Engine::async_copy;
  } else {
    route.registers = config.prefetch * route.accesses * ceil_div(width * size, 4);
  }
  return route;
}

/// The panels of a step as they are, for each 16 rows in turn.
OperandRoute route_of_panels(const PackedFormat& format, const MatmulConfig& config) {
  const int slots = config.n / panel_rows * (config.k / panel_depth) * format.slots();
  return {.region = {"b_tile", DType::i32, slots, panel_rows, config.stages},
          .engine = config.has_loader() ? Engine::tensor_copy : Engine::async_copy,
          .accesses = config.has_loader() ? 0 : ceil_div(slots * panel_rows / 4, config.warps() * warp_size)};
}

std::string refusal_of_fusions(const MatmulDesign& design, const MatmulProblem& problem) {
  const MatmulConfig& config = design.config;
  if (problem.arithmetic.int_dot) return "only the gemv family computes integer dots";
  if (config.direct && !problem.packed) return "only packed weights are decoded";
  if (config.keeps_a() && !problem.norm) return "only a normalised a stays in shared memory";
  if (!problem.packed && !problem.norm) return "";
  if (config.early || config.once || config.parked)
    return "packed weights and a norm go with no early start, hint or parking";
  if (config.prefetch > 1 || config.cluster > 1 || (config.direct && config.copiers > 0)) {
    return "packed weights and a norm go with no prefetching, clusters or copiers";
  }
  if (problem.packed && !config.direct && (config.has_loader() || config.k % block_depth != 0)) {
    return "threads decode packed weights in steps of 32 and without TMA, unless the schedule is direct";
  }
  if (config.direct) {
    const int pieces = problem.arithmetic.k_pieces;
    if (config.k % panel_depth != 0 || config.n % panel_rows != 0 ||
        config.k / panel_depth * packed_format_of(problem).slots() > 256 ||
        (pieces > 1 && piece_length(problem.k, pieces) % config.k != 0)) {
      return "a direct schedule takes whole panels, at most 256 slots in a step, and pieces of K that are whole steps";
    }
    if (config.has_loader() && design.b.region.stage_bytes() % 128 != 0) return "TMA needs stages of whole 128 bytes";
    if (size_of(problem.a.dtype) != 2 || problem.arithmetic.operands != format_of(problem.a.dtype)) {
      return "a direct schedule multiplies f16 or bf16 as it is stored";
    }
  }
  if (!config.keeps_a()) {
    const bool cannot_normalise = problem.norm && (config.has_loader() || config.k % 8 != 0);
    return cannot_normalise ? "a norm needs steps of 8, and with TMA an a that stays in shared memory" : "";
  }
  const auto [rows, depth] = config.resident;
  if (!is_power_of_two(rows) || rows > config.m || depth % config.k != 0 || !is_power_of_two(config.k) ||
      problem.arithmetic.k_pieces > 1) {
    return "a stays in shared memory as a power of two of the tile's rows, and as whole steps of one piece";
  }
  return problem.m > rows || problem.k > depth ? fmt::format("it holds only {} x {} of a", rows, depth) : "";
}

std::string refusal_of_shape(const MatmulDesign& design) {
  const MatmulConfig& config = design.config;
  const ir::Tiling& tiling = design.tiling;
  const MmaInstruction& instruction = *tiling.instruction;
  if (design.warps() > max_warps || config.stages < (config.has_loader() ? 2 : 1) || config.stages > max_stages) {
    return fmt::format("a block has at most {} warps and {} stages, and with TMA at least 2 stages", max_warps,
                       max_stages);
  }
  if (tiling.repeats(Axis::row) == 0 || tiling.repeats(Axis::col) == 0 || config.k % design.depth != 0 ||
      tiling.warp_rows % instruction.warps != 0 ||
      (instruction.is_asynchronous() && tiling.cols / tiling.warp_cols > instruction.max_n)) {
    return fmt::format("{} does not divide its tile among its warps", instruction.name);
  }
  if (config.interleaved && tiling.repeats(Axis::col) % 2 != 0)
    return "a thread with an odd number of columns has them interleaved already";
  if (config.cluster > (config.has_loader() ? max_cluster : 1)) {
    return fmt::format("clusters need TMA, and hold at most {} blocks", max_cluster);
  }
  return "";
}

std::string refusal_of_half(const MatmulDesign& design) {
  if (design.a.region.dtype == DType::f32 && design.b.region.dtype == DType::f32) {
    return "staging in 16 bits would round these operands; store them in 16 bits, or ask for compute=f16 or bf16";
  }
  const auto splits_a_pair = [&](const OperandRoute& route, Axis axis) {
    return route.region.dtype != DType::f32 && route.transposed && design.tiling.repeats(axis) % 2 != 0;
  };
  return splits_a_pair(design.a, Axis::row) || splits_a_pair(design.b, Axis::col)
             ? "staging in 16 bits needs an even number of rows and columns for each thread"
             : "";
}

/// What the config names and the target lacks. Nothing is lowered to something else in its place.
std::string missing_features(const MatmulDesign& design, const Target& target) {
  const MatmulConfig& config = design.config;
  std::string missing;
  const auto need = [&](bool is_used, Feature feature) {
    if (is_used && !target.has(feature))
      missing += fmt::format("{}{}", missing.empty() ? "" : ", no ", name_of(feature));
  };
  need(config.family == MatmulFamily::wgmma, Feature::warpgroup_matrix);
  const bool uses_mma_sync =
      config.family == MatmulFamily::mma || (config.family == MatmulFamily::skinny && !config.is_cooperative());
  need(uses_mma_sync, Feature::warp_matrix);
  need(uses_mma_sync && !config.tma, Feature::async_copy);
  need(config.has_loader() || config.staged, Feature::tensor_copy);
  need(config.has_loader(), Feature::warp_roles);
  need(config.cluster > 1, Feature::clusters);
  need(config.early, Feature::dependent_launch);
  return missing;
}

std::string refusal_of_loader(const MatmulDesign& design, const MatmulProblem& problem) {
  const MatmulConfig& config = design.config;
  for (const OperandRoute* route : {&design.a, &design.b}) {
    const bool is_a = route == &design.a;
    const ir::Region& region = route->region;
    if (is_a ? config.keeps_a() : config.direct) continue;
    if (route->engine != Engine::tensor_copy) {
      return "TMA needs operands of the type that is multiplied, in runs aligned to 16 bytes";
    }
    const int shares = is_a == config.n_leads ? config.cluster : 1;
    if (region.rows % (8 * shares * ceil_div(region.rows, 256 * shares)) != 0) {
      return "TMA cannot share out its tile in groups of 8 rows";
    }
    if (config.family != MatmulFamily::wgmma || !route->transposed) continue;
    const int share = is_a != config.swap ? 64 : design.tiling.cols / design.tiling.warp_cols;
    if (!design.tiling.instruction->can_transpose_shared() || region.swizzle_bytes == 0 ||
        share % region.panel_cols() != 0) {
      return "wgmma needs this operand to be contiguous along K";
    }
  }
  if (config.eager && !problem.b.is_constant) return "an eager schedule needs a b that the call declares constant";
  if (config.eager && (design.moves_registers() || config.cluster > 1)) {
    return "an eager schedule goes with neither a large tile nor a cluster";
  }
  if (config.ahead > max_stages) return fmt::format("a block prefetches at most {} steps", max_stages);
  if (problem.k == 0) return "TMA cannot describe an empty operand";
  const int pieces = problem.arithmetic.k_pieces;
  if (pieces > 1 && piece_length(problem.k, pieces) % config.k != 0) {
    return fmt::format("TMA needs pieces of K that are whole steps of {}", config.k);
  }
  return "";
}

std::string refusal_of_staging(const MatmulDesign& design, const MatmulProblem& problem) {
  const MatmulConfig& config = design.config;
  const Contiguous wanted = config.is_swapped() ? Contiguous::along_column : Contiguous::along_row;
  const bool can_stage = config.has_loader() && !config.split && problem.out.contiguous == wanted &&
                         problem.out.vector_bytes == 16 && design.staging && design.staging->swizzle_bytes != 0;
  return can_stage ? ""
                   : "a staged store needs TMA, no split, and an output in runs aligned to 16 bytes along its tile";
}

}  // namespace

MatmulDesign::MatmulDesign(const MatmulProblem& problem, const MatmulConfig& config, const Target& target)
    : config(config),
      target(&target),
      tiling(tiling_of(problem, config, target)),
      a(route_of(problem, config, tiling, target, true)),
      b(route_of(problem, config, tiling, target, false)),
      tree_levels(config.split ? 0 : std::countr_zero(static_cast<unsigned>(problem.arithmetic.k_pieces))),
      loads_addends(problem.bias || problem.c) {
  if (tiling.instruction == nullptr) return;
  if (config.family == MatmulFamily::fma) {
    depth = a.transposed && b.transposed ? 1 : 4;
  } else {
    // Two instructions' worth fills an ldmatrix even from a single 8-row operand.
    depth = tiling.instruction->k * (config.family == MatmulFamily::skinny && !config.is_cooperative() ? 2 : 1);
  }
  if (config.keeps_a()) {
    a = {.region = {"a_tile", a.region.dtype, config.resident[0], config.resident[1], 1, 0, 16}};
  }
  if (problem.norm) {
    own_registers = Activations::registers(problem, activations());
    own_shared_bytes = Activations::shared_bytes(problem, activations());
  }
  if (problem.packed && config.direct) {
    const PackedFormat& format = packed_format_of(problem);
    b = route_of_panels(format, config);
    depth = block_depth;
    // wgmma's two operands, and the words of a panel.
    const int rows = config.n / config.warps_n / 8;
    own_registers += rows * (PanelWords::words_per_row(format, true) + (config.swap ? 8 : 0));
  } else if (problem.packed) {
    b.accesses = ceil_div(config.n * config.k / block_depth, warps() * warp_size);
    own_registers += BlockReader(packed_format_of(problem), 0, b.accesses, 1).registers() + 8;
  }
  if (config.parked) {
    parked = {"parked_sums", DType::f32, sums_per_thread() / 4, 4 * config.warps() * warp_size};
    own_shared_bytes += parked->stage_bytes();
  }
  if (config.is_cooperative())
    staging = {"out_tile", DType::f32, tiling.instruction->m * config.warps(), tiling.instruction->n};
  if (!config.staged) return;
  const int size = size_of(problem.out.dtype);
  const int swizzle = swizzle_for(tiling.cols / tiling.warp_cols * size);
  staging = {"out_tile", problem.out.dtype, tiling.instruction->m * config.warps(), swizzle / size, 2, swizzle};
}

int MatmulDesign::normalised_columns() const {
  // About four runs for each thread.
  const int enough = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(32 * warps() * warp_size / std::max(config.resident[0], 1))));
  return config.keeps_a() ? std::gcd(config.resident[1], std::max(config.k, enough)) : config.k;
}

Activations::Shape MatmulDesign::activations() const {
  if (!config.keeps_a()) return Activations::shape_for(config.m, warps(), config.k);
  Activations::Shape shape = Activations::shape_for(config.resident[0], warps(), normalised_columns());
  shape.chunks =
      std::min(ceil_div(shape.rows * ceil_div(config.resident[1], row_chunk), warps()), warps() <= 8 ? 4 : 1);
  return shape;
}

int MatmulDesign::registers() const {
  const int operand_bytes =
      (tiling.rows / tiling.warp_rows + tiling.cols / tiling.warp_cols) * depth * size_of(tiling.instruction->operands);
  int operands = config.family == MatmulFamily::wgmma ? 0 : operand_bytes / (4 * warp_size);
  if (config.family == MatmulFamily::fma) operands = (tiling.repeats(Axis::row) + tiling.repeats(Axis::col)) * depth;
  int tree = tree_levels == 0 ? 0 : sums_per_thread() * tree_levels + sums_per_thread() / 2;
  if (config.parked) tree = sums_per_thread() * (tree_levels - 1);
  // Cooperative products are GLSL's, which keeps one address for all of an operand's accesses.
  const auto route = [&](const OperandRoute& operand) {
    return operand.registers + (config.is_cooperative() ? 0 : 2 * operand.accesses);
  };
  return own_registers + sums_per_thread() + tree + operands + route(a) + route(b) +
         (config.is_cooperative() ? 24 : (loads_addends ? 56 : 40)) + (config.split ? 24 : 0);
}

bool MatmulDesign::moves_registers() const {
  return config.family == MatmulFamily::wgmma && config.warps() == 8 && registers() > 128;
}

int MatmulDesign::shared_bytes() const {
  const auto bytes_of = [](const ir::Region& region) {
    return round_up(region.stages * region.stage_bytes(), region.swizzle_bytes != 0 ? 1024 : 128);
  };
  return own_shared_bytes + bytes_of(a.region) + bytes_of(b.region) + (staging ? bytes_of(*staging) : 0) +
         config.loaders() * config.stages * bytes_per_stage_of_barriers;
}

int MatmulDesign::stages_within(int bytes) const {
  const int of_a = a.region.stage_bytes();
  const int stage = (config.keeps_a() ? 0 : of_a) + b.region.stage_bytes() +
                    (config.is_cooperative() ? 0 : std::max(config.loaders(), 1) * bytes_per_stage_of_barriers);
  const int fixed = own_shared_bytes + (config.keeps_a() ? of_a + 1024 : 0) +
                    (staging ? staging->stages * staging->stage_bytes() : 0);
  return std::min(max_stages, (bytes - fixed) / stage);
}

std::string refusal_of_loops(const std::function<ir::Schedule()>& build, const MatmulProblem& problem,
                             const Target& target) {
  if (target.max_loop_tests == 0) return "";
  ir::Findings findings;
  const ir::Program program = ir::lower(build(), target, findings);
  for (const ir::Kernel& kernel : program.kernels) {
    if (ir::loop_tests(kernel, scalars_of(problem).data(), target.emulates_reals(program.interface.flushes)) >=
        target.max_loop_tests) {
      return fmt::format("this driver would cut its loops short after {} turns", target.max_loop_tests);
    }
  }
  return "";
}

std::string refusal_of(const MatmulDesign& design, const MatmulProblem& problem, const Target& target) {
  const MatmulConfig& config = design.config;
  const MmaInstruction* instruction = design.tiling.instruction;
  if (const std::string missing = missing_features(design, target); !missing.empty()) {
    return fmt::format("{} has no {}", target.name, missing);
  }
  if (instruction == nullptr && config.is_cooperative()) {
    return fmt::format("{} has no cooperative product of {}x{}x{} for these operands that passed the probe",
                       target.name, config.instruction[0], config.instruction[1], config.instruction[2]);
  }
  const Contract contract = problem.arithmetic.contract;
  if (instruction == nullptr || instruction->contract_on(target, flushes(contract)) != contract) {
    return fmt::format("the {} family does not compute {} on {}", name_of(config.family),
                       name_of(problem.arithmetic.contract), target.name);
  }
  if (config.split && problem.arithmetic.k_pieces == 1) return "there is nothing to split with k_pieces of 1";
  if (config.parked && problem.arithmetic.k_pieces == 1) return "there is nothing to park with k_pieces of 1";
  std::string why = refusal_of_shape(design);
  if (why.empty()) why = refusal_of_fusions(design, problem);
  if (why.empty() && config.has_loader()) why = refusal_of_loader(design, problem);
  if (why.empty() && config.staged) why = refusal_of_staging(design, problem);
  if (why.empty() && config.prefetch > 1 &&
      (design.a.engine != Engine::threads || design.b.engine != Engine::threads)) {
    why = "only operands that pass through registers can be prefetched; use more stages";
  }
  if (why.empty() && config.half) why = refusal_of_half(design);
  if (!why.empty()) return why;

  if (design.shared_bytes() > target.shared_bytes) {
    return fmt::format("it needs {} bytes of shared memory, and {} has {}", design.shared_bytes(), target.name,
                       target.shared_bytes);
  }
  const int warps = design.warps() + config.loaders();
  if (warps * warp_size > target.max_threads) {
    return fmt::format("it needs {} threads, and {} allows {}", warps * warp_size, target.name, target.max_threads);
  }
  const int threads = round_up(warps, 4) * warp_size;
  const int budget = design.moves_registers()
                         ? math_registers
                         : std::min(target.max_registers_per_thread, target.registers_per_multiprocessor / threads);
  if (design.registers() > budget || design.a.accesses + design.b.accesses > max_accesses ||
      design.a.registers + design.b.registers > max_registers_in_transit) {
    return "its tile is too large for its warps' registers, with these layouts and k_pieces";
  }
  return refusal_of_loops([&] { return build_matmul(problem, design); }, problem, target);
}

}  // namespace samebit
