// Prints the lines of tests/data/contract-hashes.txt as this build computes them.
#include <cstdio>

#include "contract/cases/golden.hpp"

#ifdef SAMEBIT_HASH_CPU_BACK_END
#include "backends/cpu/attention.hpp"
#include "backends/cpu/conv.hpp"
#include "backends/cpu/matmul.hpp"

static void matmul(const samebit::MatmulCall& call) {
  samebit::cpu_matmul(call, samebit::default_cpu_matmul_schedule(problem_of(call)));
}
static void attention(const samebit::AttentionCall& call) {
  samebit::cpu_attention(call, samebit::cpu_attention_schedules(problem_of(call)).front());
}
static void conv(const samebit::ConvCall& call) {
  samebit::cpu_conv(call, samebit::cpu_conv_schedules(problem_of(call)).front());
}
#else
static void matmul(const samebit::MatmulCall& call) { samebit::reference_matmul(call); }
static void attention(const samebit::AttentionCall& call) { samebit::reference_attention(call); }
static void conv(const samebit::ConvCall& call) { samebit::reference_conv(call); }
#endif

int main() { return std::fputs(samebit::cases::contract_hashes(matmul, attention, conv).c_str(), stdout) < 0 ? 1 : 0; }
