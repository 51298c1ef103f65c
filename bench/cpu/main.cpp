// The CPU's default schedules beside OpenBLAS, and the emulated contracts beside our own f32 rate. Both sides use
// samebit's thread count, so SAMEBIT_THREADS=1 compares single threads.
#include <cblas.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "backends/cpu/cpu_backend.hpp"
#include "backends/cpu/machine.hpp"
#include "base/error.hpp"
#include "product.hpp"
#include "race.hpp"

namespace samebit {
namespace {

class PeerProduct : public Product {
 public:
  using Product::Product;

  void run_openblas() {
    const auto [m, n, k, trans_b] = shape_;
    const auto* a = static_cast<const float*>(call_.a.data);
    const auto* b = static_cast<const float*>(next_b());
    auto* out = static_cast<float*>(call_.out.data);
    // OpenBLAS's sgemm packs B even for one row, and its users know to call sgemv.
    if (m == 1 && trans_b) return cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, b, k, a, 1, 0, out, 1);
    if (m == 1) return cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, b, n, a, 1, 0, out, 1);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, trans_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a, k, b, trans_b ? k : n,
                0, out, n);
  }

  // OpenBLAS sums in its own order, so it is only asked to be near. Some builds go wrong on processors they do not
  // know.
  void check_openblas() {
    run_openblas();
    check_outputs("OpenBLAS",
                  [](float actual, std::uint32_t bits) { return std::abs(actual - float_of(bits)) < 0.01F; });
  }
};

void compare_with_openblas(Backend& backend) {
  fmt::print(
      "\n| f32 M x N x K | B | schedule | samebit GFLOP/s | OpenBLAS GFLOP/s | ratio |\n|---|---|---|---|---|---|\n");
  for (const Shape& shape : {Shape{1024, 1024, 1024, false},
                             {1024, 1024, 1024, true},
                             {256, 4096, 4096, true},
                             {64, 4096, 4096, true},
                             {16, 4096, 4096, true},
                             {1, 4096, 4096, true},
                             {1, 4096, 4096, false}}) {
    PeerProduct product(backend, shape, DType::f32, {});
    product.check_ours();
    product.check_openblas();
    const auto [ours, peer] = race({[&] { product.run_ours(); }, [&] { product.run_openblas(); }});
    fmt::print("| {} x {} x {} | {} | {} | {:.1f} | {:.1f} | {:.2f} |\n", shape.m, shape.n, shape.k,
               shape.trans_b ? "[N,K]" : "[K,N]", product.schedule(), product.gflops(ours), product.gflops(peer),
               peer / ours);
  }
}

// OpenBLAS has no product of half-precision operands in its usual builds, so its side is f32 throughout.
void compare_small_batches(Backend& backend) {
  fmt::print(
      "\n| M x N x K, B [N,K] | operands | schedule | samebit GFLOP/s | OpenBLAS f32 GFLOP/s | ratio |\n"
      "|---|---|---|---|---|---|\n");
  for (const int m : {1, 4, 16}) {
    const Shape shape{m, 1536, 576, true};
    PeerProduct f32(backend, shape, DType::f32, {});
    f32.check_openblas();
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      Product product(backend, shape, dtype, {});
      product.check_ours();
      const auto [ours, peer] = race({[&] { product.run_ours(); }, [&] { f32.run_openblas(); }});
      fmt::print("| {} x {} x {} | {} | {} | {:.1f} | {:.1f} | {:.2f} |\n", shape.m, shape.n, shape.k, name_of(dtype),
                 product.schedule(), product.gflops(ours), f32.gflops(peer), peer / ours);
    }
  }
}

void compare_emulation_with_f32(Backend& backend) {
  fmt::print("\n| 1024^3 contract | operands | GFLOP/s | our f32 GFLOP/s | ratio |\n|---|---|---|---|---|\n");
  const Shape shape{1024, 1024, 1024, true};
  Product f32(backend, shape, DType::f32, {});
  for (const Arithmetic& arithmetic : {Arithmetic{Contract::mma_hopper, Format::bf16},
                                       {Contract::mma_hopper, Format::f16},
                                       {Contract::mma_hopper, Format::tf32},
                                       {Contract::mma_ampere, Format::bf16}}) {
    Product emulated(backend, shape, storage_of(arithmetic.operands), arithmetic);
    emulated.check_ours();
    const auto [slow, fast] = race({[&] { emulated.run_ours(); }, [&] { f32.run_ours(); }});
    fmt::print("| {} | {} | {:.1f} | {:.1f} | 1/{:.1f} |\n", name_of(arithmetic.contract), name_of(arithmetic.operands),
               emulated.gflops(slow), f32.gflops(fast), slow / fast);
  }
}

// The value of OPENBLAS_CORETYPE that would give OpenBLAS our instruction set; null if it has that already.
const char* fairer_openblas_core(std::string_view instruction_set) {
  const std::string_view core = openblas_get_corename();
  if (core == "SkylakeX" || core == "Cooperlake" || core == "SapphireRapids") return nullptr;
  if (instruction_set.starts_with("AVX3")) return "SkylakeX";
  return instruction_set == "AVX2" && core != "Haswell" && core != "Zen" ? "Haswell" : nullptr;
}

// OpenBLAS goes by the processor's model number, and gives a model newer than itself a far slower kernel. It reads the
// override only as it is loaded, so the program has to start again. A value that the user has set is left alone.
void ensure_fair_peer(const cpu::Machine& machine, char** arguments) {
  const char* core = fairer_openblas_core(machine.kernels->name);
  if (core == nullptr) return;
  if (std::getenv("OPENBLAS_CORETYPE") == nullptr) {
    setenv("OPENBLAS_CORETYPE", core, 1);
    execv("/proc/self/exe", arguments);
  }
  fmt::print("Not a fair race: OpenBLAS has {} kernels where {} would run. Unset OPENBLAS_CORETYPE.\n",
             openblas_get_corename(), core);
}

}  // namespace
}  // namespace samebit

int main(int /*count*/, char** arguments) try {
  using namespace samebit;
  ensure_fair_peer(cpu::this_machine(), arguments);
  const auto backend = open_cpu();
  fmt::print("samebit on {}: {}\n", backend->info().model, backend->info().toolchain);
  openblas_set_num_threads(cpu::this_machine().threads);
  fmt::print("{}: {} kernels, {} thread(s)\n", openblas_get_config(), openblas_get_corename(),
             openblas_get_num_threads());
  compare_with_openblas(*backend);
  compare_small_batches(*backend);
  compare_emulation_with_f32(*backend);
} catch (const samebit::Error& error) {
  fmt::print(stderr, "cpu_bench: {}\n", error.what());
  return 2;
}
