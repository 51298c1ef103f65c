#include "cpu/any_call.hpp"

#include <rapidcheck.h>

#include "backends/cpu/attention.hpp"
#include "backends/cpu/conv.hpp"
#include "backends/cpu/matmul.hpp"
#include "backends/cpu/schedule.hpp"

namespace samebit::cpu {

using cases::Operand;
using cases::Recipe;
using cases::Values;

cases::Matmul on(const Kernels& kernels, int threads, const std::string& schedule, std::int64_t prepared_bytes) {
  return [machine = Machine{&kernels, threads, 1, prepared_bytes}, schedule](const MatmulCall& call) {
    matmul_on(machine, call, schedule.empty() ? default_cpu_matmul_schedule(problem_of(call)) : schedule);
  };
}

cases::Attention attending(const Kernels& kernels, int threads, const std::string& schedule,
                           std::int64_t prepared_bytes) {
  return [machine = Machine{&kernels, threads, 1, prepared_bytes}, schedule](const AttentionCall& call) {
    attention_on(machine, call, schedule.empty() ? cpu_attention_schedules(problem_of(call)).front() : schedule);
  };
}

cases::Conv convolving(const Kernels& kernels, int threads, const std::string& schedule) {
  return [machine = Machine{&kernels, threads, 1}, schedule](const ConvCall& call) {
    conv_on(machine, call, schedule.empty() ? cpu_conv_schedules(problem_of(call)).front() : schedule);
  };
}

const Kernels& fastest() { return supported_kernels().front(); }

int pick(int least, int greatest) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, greatest + 1)); }
bool one_in(int count) { return pick(1, count) == count; }

Values any_values(int exponent) {
  const int spread = one_in(3) ? pick(0, 40) : pick(0, 4);
  return {exponent - spread, exponent + spread, one_in(3) ? pick(0, 1024) : 0, one_in(6) ? pick(1, 8) : 0};
}

Operand any_operand(int exponent, bool is_output) {
  Operand operand{{.dtype = static_cast<DType>(pick(0, 2)), .by_column = one_in(2)}, any_values(exponent)};
  if (one_in(4)) operand.storage.step = pick(-2, 2);
  if (one_in(2)) operand.storage.padding = pick(0, 5);
  operand.storage.flipped = one_in(5);
  operand.storage.shared = !is_output && one_in(3);
  if (is_output && operand.storage.step == 0) operand.storage.step = 1;
  return operand;
}

Recipe any_recipe() {
  const std::vector<Arithmetic> all = cases::all_arithmetic();
  Recipe recipe{
      .batch = one_in(4) ? pick(0, 3) : 1, .m = pick(0, one_in(2) ? 8 : 70), .n = pick(0, 140), .k = pick(0, 230)};
  recipe.arithmetic = one_in(4) ? all.front() : all.at(pick(0, static_cast<int>(all.size()) - 1));
  recipe.arithmetic.k_pieces = one_in(2) ? 1 << pick(0, 6) : 1;
  recipe.a = any_operand(one_in(2) ? pick(-140, 127) : 0);
  recipe.b = any_operand(one_in(2) ? pick(-140, 127) : 0);
  recipe.out = any_operand(0, true);
  if (one_in(2)) recipe.out.storage.dtype = DType::f32;
  if (one_in(3)) recipe.alpha = static_cast<float>(pick(-20, 20)) / 7;
  if (one_in(3)) recipe.bias = any_operand(0);
  if (one_in(3)) {
    recipe.c = any_operand(0);
    recipe.c_is_out = one_in(2);
    recipe.beta = static_cast<float>(pick(1, 20)) / -7;
  }
  recipe.seed = pick(0, 1 << 30);
  return recipe;
}

std::string any_schedule(const MatmulProblem& problem) {
  Schedule schedule{one_in(2) ? Family::skinny : Family::packed, row_step * pick(1, 8), col_step * pick(1, 3),
                    32 * pick(1, 8)};
  if (problem.arithmetic.int_dot)
    return name_of(Schedule{Family::integer, 2 * schedule.m, schedule.n, panel_depth * pick(1, 3)});
  if (!cpu_matmul_refusal(problem, name_of(schedule)).empty()) schedule.family = Family::packed;
  if (schedule.family == Family::packed) schedule.m *= pick(1, 2);
  return name_of(schedule);
}

}  // namespace samebit::cpu
