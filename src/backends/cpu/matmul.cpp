#include "backends/cpu/matmul.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/activations.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/threads.hpp"
#include "backends/cpu/tile.hpp"
#include "backends/cpu/tiling.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

MatmulCall transposed(MatmulCall call) {
  std::swap(call.m, call.n);
  std::swap(call.a, call.b);
  for (MatrixView* view :
       {&call.a, &call.b, &call.out, call.bias ? &*call.bias : nullptr, call.c ? &*call.c : nullptr}) {
    if (view != nullptr) std::swap(view->row_stride, view->col_stride);
  }
  return call;
}

int threads_worth_waking(const Machine& machine, const MatmulCall& call) {
  // Fetching a weight or storing an output takes as long as several multiply-adds, and so does an emulated one.
  // An integer instruction does four.
  constexpr std::int64_t several = 8;
  const std::int64_t work = (call.k + several) * (uses_matrix_unit(call.arithmetic.contract) ? several : 1);
  return machine.threads_for(call.batch * (call.m + several) * call.n, call.arithmetic.int_dot ? work / 4 : work);
}

Tiling tiling_of(const MatmulCall& call, const Schedule& schedule, int threads) {
  return {call.batch, call.m, call.n, call.arithmetic.k_pieces, schedule, threads};
}

void run(const Machine& machine, const MatmulCall& call, const Schedule& schedule) {
  const int threads = threads_worth_waking(machine, call);
  const Tiling tiling = tiling_of(call, schedule, threads);
  if (call.packed && call.arithmetic.int_dot) {
    const QuantisedRows a = quantised(machine, call, *call.packed);
    return for_each_task(threads, tiling.count(), [&](std::int64_t index) {
      compute_integer_tile(call, *call.packed, schedule, *machine.kernels, tiling.tile(index), a);
    });
  }
  for_each_task(threads, tiling.count(),
                [&](std::int64_t index) { compute_tile(call, schedule, *machine.kernels, tiling.tile(index)); });
}

// The call for some rows of some of the batch.
MatmulCall slab_of(MatmulCall call, std::int64_t batch, std::int64_t batches, std::int64_t row, std::int64_t rows) {
  call.batch = std::min(batches, call.batch - batch);
  call.m = std::min(rows, call.m - row);
  const auto advance = [&](MatrixView& view, std::int64_t first_row, std::int64_t cols) {
    view.data = block_of(view, {batch, first_row, 0, 1, static_cast<int>(cols)}).data;
  };
  advance(call.a, row, call.k);
  advance(call.b, 0, call.k);
  advance(call.out, row, call.n);
  if (call.c) advance(*call.c, row, call.n);
  return call;
}

}  // namespace

void matmul_on(const Machine& machine, const MatmulCall& call, std::string_view schedule) {
  const MatmulProblem problem = problem_of(call);
  const std::optional<Schedule> parsed = parse_schedule(schedule);
  if (const std::string refusal = cpu_matmul_refusal(problem, schedule); !parsed || !refusal.empty()) {
    fail(parsed ? ErrorKind::unsupported : ErrorKind::bad_input, "matmul: {}", refusal);
  }
  if (call.batch == 0 || call.m == 0 || call.n == 0) return;
  const std::int64_t row_bytes = prepared_bytes_per_row(call);
  const std::int64_t fitting = row_bytes == 0 ? call.batch * call.m : machine.prepared_bytes / row_bytes;
  const std::int64_t batches = std::max<std::int64_t>(fitting / call.m, 1);
  const std::int64_t rows = ceil_div(call.m, ceil_div(call.m, std::max<std::int64_t>(fitting, 1)));
  for (std::int64_t batch = 0; batch < call.batch; batch += batches) {
    for (std::int64_t row = 0; row < call.m; row += rows) {
      const MatmulCall slab = normalised(machine, slab_of(call, batch, batches, row, rows));
      run(machine, runs_transposed(problem) ? transposed(slab) : slab, *parsed);
    }
  }
}

}  // namespace samebit::cpu

namespace samebit {

std::int64_t cpu_matmul_tasks(const MatmulProblem& problem, std::string_view schedule) {
  const std::optional<cpu::Schedule> parsed = cpu::parse_schedule(schedule);
  if (!parsed) return 0;
  MatmulCall call{problem.batch, problem.m, problem.n, problem.k};
  call.arithmetic = problem.arithmetic;
  if (cpu::runs_transposed(problem)) std::swap(call.m, call.n);
  return cpu::tiling_of(call, *parsed, cpu::threads_worth_waking(cpu::this_machine(), call)).count();
}

void cpu_matmul(const MatmulCall& call, std::string_view schedule) {
  cpu::matmul_on(cpu::this_machine(), call, schedule);
}

}  // namespace samebit
