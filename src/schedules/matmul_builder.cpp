#include "schedules/matmul_builder.hpp"

#include <fmt/core.h>

#include <utility>

#include "compiler/ir/builder.hpp"
#include "schedules/matmul_activations.hpp"
#include "schedules/packed_tiles.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// A loader keeps a ring of a and b tiles full; the math warps drain it in ascending K.
class ProductKernel {
 public:
  ProductKernel(const MatmulProblem& problem, const MatmulDesign& design, const MatmulInterface& in)
      : problem_(problem), design_(design), config_(design.config), in_(in), kernel_(name_of(design.config)) {
    const bool moves = design.moves_registers();
    math_ = kernel_.role("math", design.warps(), moves ? math_registers : 0);
    const std::string loader =
        config_.has_loader() ? kernel_.role("loader", moves ? 4 : 1, moves ? loader_registers : 0) : math_;
    a_ = kernel_.region(design.a.region, design.a.transposed);
    b_ = kernel_.region(design.b.region, design.b.transposed);
    if (design.staging) kernel_.region(*design.staging);
    if (config_.eager) {
      weights_ = kernel_.ring("weights", {b_}, kernel_.role("weight_loader", 1), math_);
      ring_ = kernel_.ring("activations", {a_}, loader, math_);
    } else {
      ring_ = kernel_.ring("operands", config_.keeps_a() ? std::vector{b_} : std::vector{a_, b_}, loader, math_,
                           config_.prefetch);
    }
    a_.repeats = config_.keeps_a();
    sum_ = accumulator("sum");
  }

  KernelSchedule build() {
    const auto prepare = [&](ThreadCode& code) {
      config_.keeps_a() ? keep_activations(code) : activations_.prepare(code, *design_.target, Scope::block);
    };
    if (config_.early) kernel_.start_early([&] { prefetch_b(); });
    if (problem_.norm) kernel_.as_role(math_, [&] { kernel_.per_thread(in_.declared, prepare); });
    if (design_.tree_levels == 0) {
      sum_piece(piece_);
    } else {
      sum_pieces_in_turn();
    }
    kernel_.as_role(math_, [&] { store(); });
    return kernel_.finish();
  }

 private:
  MatmulPlace declare_work() {
    MatmulPlace tile;
    if (config_.n_leads) tile.n = kernel_.tile_axis("first_n", in_.n, config_.n);
    tile.m = kernel_.tile_axis("first_m", in_.m, config_.m);
    if (!config_.n_leads) tile.n = kernel_.tile_axis("first_n", in_.n, config_.n);
    if (config_.split) piece_ = kernel_.tile_axis("piece", in_.pieces, 1);
    tile.batch = kernel_.tile_axis("matrix", in_.batch, 1);
    WorkMap& work = kernel_.kernel().work;
    work.persistent = config_.has_loader();
    work.band = config_.band;
    work.cluster = config_.cluster;
    return tile;
  }

  FragmentTile accumulator(const std::string& name) {
    return kernel_.fragment(name, DType::f32, LayoutKind::accumulator, design_.tiling);
  }

  [[nodiscard]] SharedTile a_at(const Expr& step) const { return a_.at(0, config_.keeps_a() ? step * config_.k : 0); }
  [[nodiscard]] SharedTile rows_tile(const Expr& step) const { return config_.is_swapped() ? b_ : a_at(step); }
  [[nodiscard]] SharedTile cols_tile(const Expr& step) const { return config_.is_swapped() ? a_at(step) : b_; }

  /// Normalises all of a's rows into shared memory, while the loader warp fetches the first of b.
  void keep_activations(ThreadCode& code) {
    const int chunk = design_.normalised_columns();
    activations_.prepare(code, *design_.target, Scope::role, [&] { activations_.load(code, {0, chunk}); });
    code.loop("chunk", tiles_of(in_.k, chunk), [&](const Expr& index) {
      activations_.store(code, {index * chunk, chunk}, a_.at(0, index * chunk), design_.a.region.dtype);
      activations_.load(code, {index * chunk + chunk, chunk});
    });
    code.barrier(Scope::role);
  }

  void load_a(const Expr& k, const std::optional<Expr>& end) {
    if (config_.keeps_a()) return;
    if (problem_.norm) {
      const Activations::Columns columns{k, config_.k, end};
      kernel_.per_thread(in_.declared, [&](ThreadCode& code) { activations_.load(code, columns); });
      const auto store = [&](ThreadCode& code) { activations_.store(code, columns, a_, design_.a.region.dtype); };
      return kernel_.per_thread(in_.declared, store, /*ends_fill=*/true);
    }
    kernel_.add(Copy{a_, GlobalTile{"a", {min(tile_.batch, in_.a_batch - 1), tile_.m, k}, 1, 2, end}, design_.a.engine,
                     design_.a.rounding, config_.cluster > 1 && config_.n_leads});
  }

  void load_b(const Expr& k, const std::optional<Expr>& end, Caching caching) {
    if (!problem_.packed) {
      return kernel_.add(Copy{.to = b_,
                              .from = GlobalTile{"b", {min(tile_.batch, in_.b_batch - 1), k, tile_.n}, 2, 1, end},
                              .engine = design_.b.engine,
                              .rounding = design_.b.rounding,
                              .multicast = config_.cluster > 1 && !config_.n_leads,
                              .caching = caching});
    }
    if (!config_.direct) return fill_with_decoded(kernel_, problem_, design_, in_, b_, tile_.n, k, end);
    const int slots = packed_format_of(problem_).slots();
    const GlobalTile panels{.tensor = "b",
                            .origin = {tile_.n / panel_rows, k / panel_depth * slots, 0},
                            .row_axis = 1,
                            .col_axis = 2,
                            .layer_rows = config_.k / panel_depth * slots};
    kernel_.add(Copy{b_, panels, design_.b.engine});
  }

  /// Memory would idle from the last launch's last load until this one may make its first.
  void prefetch_b() {
    if (config_.ahead == 0) return;
    const Expr first = first_of(piece_);
    // The blocks that read the same tiles of b take them in turn.
    const int rows = config_.m * (config_.n_leads ? 1 : config_.cluster);
    const Expr sharers = max(min(tiles_of(in_.m, rows), config_.band), 1);
    kernel_.as_role(ring_.producer, [&] {
      kernel_.loop(
          "turn", config_.ahead,
          [&](const Expr& turn) {
            const Expr k = (turn * sharers + tile_.m / rows % sharers) * config_.k;
            kernel_.when(less(k, in_.piece_length), [&] { load_b(first + k, std::nullopt, Caching::prefetch); });
          },
          true);
    });
  }

  /// The mask never binds. It lets interval arithmetic see that the coordinates fit 32 bits.
  [[nodiscard]] Expr first_of(const Expr& piece) const {
    return piece * in_.piece_length & static_cast<int>(max_extent - 1);
  }

  void acquire_operands() {
    if (weights_) kernel_.add(Acquire{weights_->name, End::consumer});
    kernel_.add(Acquire{ring_.name, End::consumer});
  }

  void release_operands() {
    if (weights_) kernel_.add(Release{weights_->name, End::consumer});
    kernel_.add(Release{ring_.name, End::consumer});
  }

  void consume(const KernelBuilder::Body& body) {
    kernel_.as_role(math_, [&] {
      acquire_operands();
      body();
      release_operands();
    });
  }

  void without_copiers(const KernelBuilder::Body& body) {
    if (config_.copiers == 0) return body();
    kernel_.when(less(builtin(Fn::warp), config_.warps()), body);
  }

  FragmentTile operand(const std::string& name, LayoutKind kind, const SharedTile& tile) {
    const DType staged = (tile.region == a_.region ? design_.a : design_.b).region.dtype;
    const DType multiplied = storage_of(design_.tiling.instruction->operands);
    FragmentTile loaded = kernel_.fragment(name, staged, kind, design_.tiling, design_.depth);
    kernel_.add(Copy{loaded, tile});
    if (staged == multiplied) return loaded;
    FragmentTile wide = kernel_.fragment("wide_" + name, multiplied, kind, design_.tiling, design_.depth);
    kernel_.map(wide, {loaded}, [](const Element& element) { return element[0]; });
    return wide;
  }

  void multiply_from_registers(const Expr& step) {
    const int depth = design_.depth;
    const auto load_slice = [&](const Expr& slice) {
      const FragmentTile rows = operand("rows", LayoutKind::operand_a, rows_tile(step).at(0, slice * depth));
      const FragmentTile cols = operand("cols", LayoutKind::operand_b, cols_tile(step).at(0, slice * depth));
      return Mma{sum_, rows, cols, depth};
    };
    const auto multiply_slice = [&](const Expr& slice) { kernel_.add(load_slice(slice)); };
    const int slices = config_.k / depth;
    if (config_.family != MatmulFamily::coop || config_.stages > 1 || config_.copiers > 0 || slices == 1) {
      return consume([&] { without_copiers([&] { kernel_.loop("slice", slices, multiply_slice, true); }); });
    }
    // The only stage is released before the last product, which then hides its refilling.
    Mma last;
    consume([&] {
      kernel_.loop("slice", slices - 1, multiply_slice, true);
      last = load_slice(slices - 1);
    });
    kernel_.add(last);
  }

  /// This step's product is issued before the last one is awaited, so the matrix unit never runs dry.
  void multiply_from_shared(const Expr& step) {
    kernel_.as_role(math_, [&] {
      acquire_operands();
      kernel_.add(Mma{sum_, rows_tile(step), cols_tile(step), config_.k});
      kernel_.add(MmaWait{1});
      kernel_.when(less(0, step), [&] { release_operands(); });
    });
  }

  /// Each block of weights is decoded into registers. wgmma multiplies one while the next is decoded beside it.
  void multiply_decoded(const Expr& step, const Expr& k) {
    OperandDecoder decoder(kernel_, problem_, design_, in_);
    const auto fragment = [&](const std::string& name, LayoutKind kind) {
      return kernel_.fragment(name, problem_.a.dtype, kind, design_.tiling, block_depth);
    };
    const FragmentTile weights = fragment("weights", decoder.kind());
    const FragmentTile other =
        fragment(config_.swap ? "next_weights" : "activations_of_block",
                 config_.family == MatmulFamily::skinny ? LayoutKind::operand_b : LayoutKind::operand_a);
    const auto multiply_panel = [&](const Expr& panel) {
      decoder.load(b_, panel);
      for (int block = 0; block < blocks_per_panel; ++block) {
        const Expr offset = panel * panel_depth + block * block_depth;
        const FragmentTile& decoded = config_.swap && block % 2 == 1 ? other : weights;
        if (config_.swap && (block >= 2 || config_.k > panel_depth)) kernel_.add(MmaWait{1});
        decoder.decode(decoded, block, k + offset);
        Tile activations = a_at(step).at(0, offset);
        if (!config_.swap) kernel_.add(Copy{other, std::exchange(activations, other)});
        kernel_.add(config_.is_swapped() ? Mma{sum_, decoded, activations, block_depth}
                                         : Mma{sum_, activations, decoded, block_depth});
      }
    };
    consume([&] {
      kernel_.loop("panel", config_.k / panel_depth, multiply_panel, true);
      // ptxas runs every wgmma alone if one with an operand in registers is in flight as a loop turns.
      if (config_.swap) kernel_.add(MmaWait{0});
    });
  }

  /// One chain from +0. Steps beyond the end of K multiply zeros, which changes no sum.
  void sum_piece(const Expr& piece) {
    const bool is_asynchronous = design_.tiling.instruction->is_asynchronous();
    const bool is_whole = problem_.arithmetic.k_pieces == 1;
    const Expr first = !is_whole && config_.has_loader() ? kernel_.define("first_k", first_of(piece)) : first_of(piece);
    const bool may_overrun = !is_whole && !config_.has_loader() && !config_.direct;
    const std::optional<Expr> end = may_overrun ? std::optional(first + in_.piece_length) : std::nullopt;
    kernel_.as_role(math_, [&] { kernel_.fill(sum_, 0); });
    kernel_.loop("step", tiles_of(in_.piece_length, config_.k), [&](const Expr& step) {
      const Expr k = first + step * config_.k;
      const Caching caching = config_.once ? Caching::last_use : Caching::usual;
      kernel_.produce(ring_, [&] {
        load_a(k, end);
        if (!weights_) load_b(k, end, caching);
      });
      if (weights_) kernel_.produce(*weights_, [&] { load_b(k, end, caching); });
      if (config_.direct) return multiply_decoded(step, k);
      if (is_asynchronous) return multiply_from_shared(step);
      multiply_from_registers(step);
    });
    if (!is_asynchronous || config_.direct) return;
    kernel_.as_role(math_, [&] {
      kernel_.add(MmaWait{0});
      release_operands();
    });
  }

  /// As a binary counter carries: a right child joins its waiting sibling and moves up, and a left child waits.
  /// Nested branches would say the same, but make the compiler keep copies of every level.
  void carry(const Expr& piece) {
    for (int level = 0; level < design_.tree_levels; ++level) {
      const int ones = (2 << level) - 1;
      if (design_.parked && level + 1 == design_.tree_levels) return carry_through_shared(piece & ones, ones);
      const FragmentTile left = accumulator(fmt::format("left_{}", level));
      kernel_.when(equal(piece & ones, ones / 2),
                   [&] { kernel_.map(left, {sum_}, [](const Element& element) { return element[0]; }); });
      kernel_.when(equal(piece & ones, ones), [&] {
        kernel_.map(sum_, {left, sum_}, [](const Element& element) { return element[0] + element[1]; });
      });
    }
  }

  /// Each thread parks its own sums, four side by side.
  void carry_through_shared(const Expr& bits, int ones) {
    const SharedTile parked = kernel_.region(*design_.parked);
    const auto for_each_four = [&](int wanted, const auto& move) {
      kernel_.when(equal(bits, wanted), [&] {
        kernel_.per_thread(in_.declared, [&](ThreadCode& code) {
          code.repeat("four", design_.parked->rows, [&](const Expr& four) {
            move(code, code.registers_of(sum_), four * 4, code.shared(parked, four, ThreadCode::thread() * 4));
          });
          // A staged store's own barriers come between these loads and the next tile's stores.
          if (wanted != ones || !config_.staged) code.barrier(Scope::warp);
        });
      });
    };
    for_each_four(ones / 2, [&](ThreadCode& code, const Words& sums, const Expr& first, const SharedRef& place) {
      code.store(place, DType::f32, {sums[first], sums[first + 1], sums[first + 2], sums[first + 3]});
    });
    for_each_four(ones, [&](ThreadCode& code, const Words& sums, const Expr& first, const SharedRef& place) {
      const Words left = code.registers("parked_left", Type::f32, 4);
      code.load(left.at(0), place, 16);
      for (int word = 0; word < 4; ++word) code.set(sums.at(first + word), left[word] + sums[first + word]);
    });
  }

  void sum_pieces_in_turn() {
    kernel_.loop("piece", in_.pieces, [&](const Expr& piece) {
      sum_piece(piece);
      kernel_.as_role(math_, [&] { carry(piece); });
    });
  }

  void store() {
    const bool is_swapped = config_.is_swapped();
    const int row_axis = is_swapped ? 2 : 1;
    const int col_axis = is_swapped ? 1 : 2;
    Copy copy{.to = config_.split ? GlobalTile{"partials", {tile_.batch, tile_.m, tile_.n, piece_}, row_axis, col_axis}
                                  : GlobalTile{"out", {tile_.batch, tile_.m, tile_.n}, row_axis, col_axis},
              .from = sum_,
              .engine = config_.staged ? Engine::tensor_copy : Engine::threads,
              .staging = design_.staging ? design_.staging->name : ""};
    const Element element;
    const MatmulPlace at{tile_.batch, tile_.m + (is_swapped ? element.col : element.row),
                         tile_.n + (is_swapped ? element.row : element.col)};
    Map finish{sum_, {sum_}, epilogue(problem_, in_, element[0], at)};
    if (config_.is_cooperative()) {
      if (!config_.split) copy.value = finish.value;
      return kernel_.add(std::move(copy));
    }
    const Axis along_m = is_swapped ? Axis::col : Axis::row;
    if (problem_.bias || problem_.c) finish.end = oriented(along_m, in_.n - tile_.n, in_.m - tile_.m);
    without_copiers([&] {
      if (!config_.split) kernel_.add(finish);
      kernel_.add(copy);
    });
  }

  const MatmulProblem& problem_;
  const MatmulDesign& design_;
  const MatmulConfig& config_;
  const MatmulInterface& in_;
  KernelBuilder kernel_;
  Expr piece_;
  MatmulPlace tile_ = declare_work();
  Activations activations_{problem_, in_, tile_, design_.activations()};
  std::string math_;
  SharedTile a_, b_;
  Ring ring_;
  std::optional<Ring> weights_;
  FragmentTile sum_;
};

Expr sum_of_pieces(const MatmulInterface& in, const MatmulPlace& at, int first, int count) {
  if (count == 1) return element_of(in.declared, in.partials, {at.batch, at.m, at.n, first});
  const Expr right = sum_of_pieces(in, at, first + count / 2, count / 2);
  return sum_of_pieces(in, at, first, count / 2) + select(less(first + count / 2, in.pieces), right, real(0));
}

/// Adds the pieces that the first kernel left in the workspace: one output for each thread.
KernelSchedule fold_kernel(const MatmulProblem& problem, const MatmulInterface& in, bool starts_early) {
  constexpr int warps = 4;
  KernelBuilder kernel("fold");
  const Tiling tiling{find_instruction(MmaUnit::thread, Format::f32), warps, warp_size, warps, 1, 1};
  const Expr m = kernel.tile_axis("first_m", in.m, tiling.rows);
  const Expr n = kernel.tile_axis("first_n", in.n, tiling.cols);
  const Expr batch = kernel.tile_axis("matrix", in.batch, 1);
  kernel.role("adder", warps);
  if (starts_early) kernel.start_early();
  const FragmentTile result = kernel.fragment("result", DType::f32, LayoutKind::accumulator, tiling);
  kernel.map(result, {}, [&](const Element& element) {
    const MatmulPlace at{batch, m + element.row, n + element.col};
    return epilogue(problem, in, sum_of_pieces(in, at, 0, problem.arithmetic.k_pieces), at);
  });
  kernel.add(Copy{GlobalTile{"out", {batch, m, n}, 1, 2}, result});
  return kernel.finish();
}

}  // namespace

ir::Schedule build_matmul(const MatmulProblem& problem, const MatmulDesign& design) {
  const MatmulInterface in(problem, design.config);
  Schedule schedule{in.declared, {ProductKernel(problem, design, in).build()}};
  if (design.config.split) schedule.kernels.push_back(fold_kernel(problem, in, design.config.early));
  return schedule;
}

}  // namespace samebit
