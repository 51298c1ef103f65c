// The CPU's default schedules beside OpenBLAS and MKL, and the emulated contracts beside our own f32 rate.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.hpp"
#include "backends/cpu/machine.hpp"
#include "base/error.hpp"
#include "peers.hpp"
#include "product.hpp"
#include "race.hpp"

namespace samebit {
namespace {

using Json = nlohmann::ordered_json;

struct Options {
  std::vector<std::string> tables{"f32", "small", "emulated"};
  std::vector<int> rows{1, 2, 4, 8, 16, 64, 256, 1024};
  std::vector<int> threads;
  int samples = default_samples;
  std::string mkl, json;
};

enum class Routine : std::uint8_t { sgemm, sgemv };

class PeerProduct : public Product {
 public:
  using Product::Product;

  void run_peer(const Peer& peer, Routine routine) {
    const auto [m, n, k, trans_b] = shape_;
    const auto* a = static_cast<const float*>(call_.a.data);
    const auto* b = static_cast<const float*>(next_b());
    auto* out = static_cast<float*>(call_.out.data);
    if (routine == Routine::sgemm) {
      return peer.sgemm(CblasRowMajor, CblasNoTrans, trans_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a, k, b,
                        trans_b ? k : n, 0, out, n);
    }
    if (trans_b) return peer.sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, b, k, a, 1, 0, out, 1);
    peer.sgemv(CblasRowMajor, CblasTrans, k, n, 1, b, n, a, 1, 0, out, 1);
  }

  // A peer sums in its own order, so it is only asked to be near. Some builds go wrong on processors they do not know.
  void check_peer(const Peer& peer, Routine routine) {
    run_peer(peer, routine);
    check_outputs(peer.name,
                  [](float actual, std::uint32_t bits) { return std::abs(actual - float_of(bits)) < 0.01F; });
  }
};

class Bench {
 public:
  Bench(Backend& backend, std::vector<Peer> peers, Options options)
      : backend_(backend), peers_(std::move(peers)), options_(std::move(options)) {}

  Json compare_f32() {
    std::vector<Shape> shapes;
    for (const bool trans_b : {true, false}) {
      for (const int m : options_.rows) shapes.push_back({m, 4096, 4096, trans_b});
      if (std::ranges::count(options_.rows, 1024) != 0) shapes.push_back({1024, 1024, 1024, trans_b});
    }
    print_heading("f32");
    Json cells = Json::array();
    for (const Shape& shape : shapes) {
      PeerProduct product(backend_, shape, DType::f32, {});
      for (const int threads : options_.threads) cells.push_back(race_peers(product, product, threads));
    }
    return cells;
  }

  // The peers have no product of half-precision operands in their usual builds, so their side is f32 throughout.
  Json compare_small_batches() {
    print_heading("Small batches, against the peers' f32");
    Json cells = Json::array();
    for (const int m : {1, 4, 16}) {
      const Shape shape{m, 1536, 576, true};
      PeerProduct f32(backend_, shape, DType::f32, {});
      for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
        Product product(backend_, shape, dtype, {});
        cells.push_back(race_peers(product, f32, options_.threads.back()));
      }
    }
    return cells;
  }

  Json compare_emulation_with_f32() {
    fmt::print("\n| 1024^3 contract | operands | GFLOP/s | our f32 GFLOP/s | ratio |\n|---|---|---|---|---|\n");
    const Shape shape{1024, 1024, 1024, true};
    const int threads = options_.threads.back();
    Product f32(backend_, shape, DType::f32, {});
    f32.set_threads(threads);
    Json cells = Json::array();
    for (const Arithmetic& arithmetic : {Arithmetic{Contract::mma_hopper, Format::bf16},
                                         {Contract::mma_hopper, Format::f16},
                                         {Contract::mma_hopper, Format::tf32},
                                         {Contract::mma_ampere, Format::bf16}}) {
      Product emulated(backend_, shape, storage_of(arithmetic.operands), arithmetic);
      emulated.set_threads(threads);
      emulated.check_ours();
      const std::vector seconds = race({[&] { emulated.run_ours(); }, [&] { f32.run_ours(); }}, options_.samples);
      const double slow = emulated.gflops(seconds[0]), fast = f32.gflops(seconds[1]);
      fmt::print("| {} | {} | {:.1f} | {:.1f} | 1/{:.1f} |\n", name_of(arithmetic.contract),
                 name_of(arithmetic.operands), slow, fast, fast / slow);
      cells.push_back({{"contract", name_of(arithmetic.contract)},
                       {"operands", name_of(arithmetic.operands)},
                       {"threads", threads},
                       {"gflops", slow},
                       {"f32_gflops", fast},
                       {"ratio", slow / fast}});
    }
    return cells;
  }

 private:
  void print_heading(std::string_view title) const {
    std::string names, rule;
    for (const Peer& peer : peers_) {
      names += fmt::format(" {} |", peer.name);
      rule += "---|";
    }
    fmt::print(
        "\n{}, in GFLOP/s\n\n| M x N x K | B | operands | threads | schedule | samebit |{} of the fastest peer |\n",
        title, names);
    fmt::print("|---|---|---|---|---|---|{}---|\n", rule);
  }

  // Prints a row of the table, and returns its figures.
  Json race_peers(Product& ours, PeerProduct& theirs, int threads) const {
    const Shape shape = ours.shape();
    std::vector routines{Routine::sgemm};
    if (shape.m == 1) routines.push_back(Routine::sgemv);
    ours.set_threads(threads);
    ours.check_ours();
    std::vector<Run> runs{[&] { ours.run_ours(); }};
    for (const Peer& peer : peers_) {
      peer.set_threads(threads);
      for (const Routine routine : routines) {
        theirs.check_peer(peer, routine);
        runs.emplace_back([&theirs, &peer, routine] { theirs.run_peer(peer, routine); });
      }
    }
    const std::vector seconds = race(runs, options_.samples);

    auto next = seconds.begin();
    const double our_rate = ours.gflops(*next++);
    const char* layout = shape.trans_b ? "[N,K]" : "[K,N]";
    fmt::print("| {} x {} x {} | {} | {} | {} | {} | {:.1f} |", shape.m, shape.n, shape.k, layout,
               name_of(ours.dtype()), threads, ours.schedule(), our_rate);
    Json peer_rates;
    double fastest = 0;
    for (const Peer& peer : peers_) {
      double best = 0;
      for (const Routine routine : routines) {
        const double rate = theirs.gflops(*next++);
        peer_rates[peer.name][routine == Routine::sgemm ? "sgemm" : "sgemv"] = rate;
        best = std::max(best, rate);
      }
      fmt::print(" {:.1f} |", best);
      fastest = std::max(fastest, best);
    }
    fmt::print(" {:.2f} |\n", our_rate / fastest);
    std::fflush(stdout);
    return {{"m", shape.m},
            {"n", shape.n},
            {"k", shape.k},
            {"b", layout},
            {"operands", name_of(ours.dtype())},
            {"threads", threads},
            {"schedule", ours.schedule()},
            {"gflops", our_rate},
            {"peer_gflops", peer_rates},
            {"ratio", our_rate / fastest}};
  }

  Backend& backend_;
  std::vector<Peer> peers_;
  Options options_;
};

void run(const Options& options, char** arguments) {
  const std::string_view instruction_set = cpu::this_machine().kernels->name;
  std::vector peers{openblas(instruction_set, arguments)};
  if (const std::optional<Peer> peer = mkl(options.mkl)) {
    peers.push_back(*peer);
  } else {
    fmt::print("MKL is left out: libmkl_rt is not on the loader's path. Name it with --mkl.\n");
  }
  std::ofstream file;
  if (!options.json.empty()) file.open(options.json);
  if (!file) fail(ErrorKind::bad_input, "cannot write {}", options.json);

  const auto backend = open_cpu();
  fmt::print("samebit on {}: {}\n", backend->info().model, backend->info().toolchain);
  Json report{{"processor", backend->info().model}, {"instruction_set", instruction_set}, {"samples", options.samples}};
  for (const Peer& peer : peers) {
    fmt::print("{}\n", peer.version);
    report["peers"][peer.name] = peer.version;
  }
  Bench bench(*backend, peers, options);
  for (const std::string& table : options.tables) {
    report[table] = table == "f32"     ? bench.compare_f32()
                    : table == "small" ? bench.compare_small_batches()
                                       : bench.compare_emulation_with_f32();
  }
  if (file.is_open() && !(file << report.dump(2) << std::endl)) {
    fail(ErrorKind::bad_input, "cannot write {}", options.json);
  }
}

}  // namespace
}  // namespace samebit

int main(int count, char** arguments) try {
  samebit::Options options{.threads = {1}};
  if (const int all = samebit::cpu::this_machine().threads; all > 1) options.threads.push_back(all);
  CLI::App app("Times the CPU's matmul beside OpenBLAS and MKL.");
  app.add_option("--tables", options.tables, "The tables to print")->check(CLI::IsMember(options.tables));
  app.add_option("--m", options.rows, "M in the f32 table")->check(CLI::Range(1, 1 << 16));
  app.add_option("--threads", options.threads, "Thread counts; only the f32 table uses any but the last")
      ->check(CLI::Range(1, 1024));
  app.add_option("--samples", options.samples, "Samples for each figure")->check(CLI::Range(1, 1000));
  app.add_option("--mkl", options.mkl, "The path of libmkl_rt");
  app.add_option("--json", options.json, "Writes every figure to this file");
  CLI11_PARSE(app, count, arguments);
  samebit::run(options, arguments);
} catch (const std::exception& error) {
  fmt::print(stderr, "cpu_bench: {}\n", error.what());
  return 2;
}
