// Times samebit's matmul beside cuBLAS on the first GPU. docs/cuda.md describes the method and the options.
#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "report.hpp"

namespace samebit::bench {
namespace {

struct Options {
  // Llama-3-8B's linear layers, from one token to a long prefill.
  std::vector<std::int64_t> rows{1, 16, 64, 256, 1024, 8192};
  std::vector<std::string> weights{"6144x4096", "4096x4096", "28672x4096", "4096x14336", "1024x4096"};
  std::string cells = "grid";
  std::optional<std::uint32_t> seed;
  int k_pieces = 1;
  bool constant_weights = false;
  std::string device = "cuda:0";
  std::string dtype = "bf16";
  double budget_seconds = 5;
  bool sweep = false;
  bool only_named = false;
  std::size_t top = SIZE_MAX;
  std::vector<std::string> more_schedules;
  std::string json;
};

void declare(CLI::App& app, Options& options) {
  app.add_option("--device", options.device, "Where samebit runs: cuda:0, or vulkan:N for the same GPU")
      ->capture_default_str();
  app.add_option("--cells", options.cells, "grid is --m by --weights; the others have shapes and types of their own")
      ->check(CLI::IsMember({"grid", "models", "training"}))
      ->capture_default_str();
  app.add_option("--seed", options.seed, "Which draw of --cells models; 1 unless given");
  app.add_option("--k-pieces", options.k_pieces, "Above 1, the peer is samebit's own kernel for one piece")
      ->check(CLI::Range(1, 64));
  app.add_flag("--constant-weights", options.constant_weights, "Tell samebit that no launch writes the weights");
  app.add_option("--m", options.rows, "Values of M")->delimiter(',')->check(CLI::PositiveNumber)->capture_default_str();
  app.add_option("--weights", options.weights, "Shapes NxK")->delimiter(',')->capture_default_str();
  app.add_option("--dtype", options.dtype)->check(CLI::IsMember({"bf16", "f16", "f32", "tf32"}))->capture_default_str();
  app.add_option("--budget", options.budget_seconds, "Seconds of tuning for each cell; 0 times the default alone")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  CLI::Option* sweep = app.add_flag("--sweep", options.sweep, "Time every schedule instead of tuning");
  app.add_option("--top", options.top, "Print only this many schedules for each cell")->needs(sweep);
  app.add_option("--schedule", options.more_schedules, "Sweep these too, in the cells that they can run")->needs(sweep);
  app.add_flag("--only", options.only_named, "Sweep just the default and those of --schedule")->needs(sweep);
  app.add_option("--json", options.json, "Write all figures to this file, again after each cell");
}

std::vector<Cell> cells_of(const Options& options) {
  if (options.seed && options.cells != "models") fail(ErrorKind::bad_input, "--seed needs --cells models");
  const Format format = options.dtype == "tf32" ? Format::tf32 : format_of(parse_dtype(options.dtype));
  std::vector<Cell> cells = options.cells == "models"     ? other_models(options.seed.value_or(1))
                            : options.cells == "training" ? training_layers()
                                                          : grid_of(options.rows, options.weights, format);
  for (Cell& cell : cells) {
    cell.k_pieces = options.k_pieces;
    cell.constant_weights = options.constant_weights;
    if (options.k_pieces > 1) cell.peer = Peer::unsplit;
  }
  return cells;
}

int run(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  const std::vector<Cell> cells = cells_of(options);
  const Selection selection{options.sweep ? !options.only_named : options.budget_seconds > 0, options.more_schedules};
  const std::string_view best = options.sweep ? "fastest" : "tuned";
  std::vector<CellResult> results;
  for (auto first = cells.begin(); first != cells.end();) {
    const auto end = std::find_if(first, cells.end(), [&](const Cell& cell) { return cell.format != first->format; });
    const std::vector<Cell> alike(std::exchange(first, end), end);
    Arena arena(Device(options.device), alike);
    compile_ahead(arena, alike, selection);
    const DeviceInfo& device = arena.context().backend().info();
    fmt::print("\n{} on {}, {}; ready after {:.1f} s\n", name_of(arena.format()), device.model, device.toolchain,
               elapsed());
    if (!options.sweep) print_heading(cells[0].peer, best);
    for (const Cell& cell : alike) {
      if (options.sweep) {
        print_sweep(results.emplace_back(sweep(arena, cell, selection)), options.top);
      } else {
        print_row(results.emplace_back(contest(arena, cell, options.budget_seconds)));
      }
      if (!options.json.empty()) write_json(options.json, arena, results);
    }
  }
  if (options.sweep) {
    print_heading(cells[0].peer, best);
    std::ranges::for_each(results, print_row);
  }
  print_summary(results, best);
  fmt::print("\nFinished in {:.1f} s\n", elapsed());
  return std::ranges::all_of(results, [](const CellResult& result) { return result.faults.empty(); }) ? 0 : 1;
}

}  // namespace
}  // namespace samebit::bench

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  CLI::App app("Times samebit's matmul beside cuBLAS");
  samebit::bench::Options options;
  samebit::bench::declare(app, options);
  CLI11_PARSE(app, argc, argv);
  try {
    return samebit::bench::run(options);
  } catch (const samebit::Error& error) {
    fmt::print(stderr, "gpu_bench: {}\n", error.what());
    return 2;
  }
}
