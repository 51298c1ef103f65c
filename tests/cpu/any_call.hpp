#pragma once

#include <gtest/gtest.h>

#include <string>

#include "backends/cpu/machine.hpp"
#include "contract/cases/attention_inputs.hpp"
#include "contract/cases/conv_inputs.hpp"
#include "contract/cases/inputs.hpp"

namespace samebit::cpu {

/// Every thread is used, however small the problem.
cases::Matmul on(const Kernels& kernels, int threads, const std::string& schedule = {},
                 std::int64_t prepared_bytes = Machine{}.prepared_bytes);
cases::Attention attending(const Kernels& kernels, int threads, const std::string& schedule = {},
                           std::int64_t prepared_bytes = Machine{}.prepared_bytes);
cases::Conv convolving(const Kernels& kernels, int threads, const std::string& schedule = {});
const Kernels& fastest();

class EachInstructionSet : public testing::TestWithParam<const Kernels*> {
 protected:
  static const Kernels& kernels() { return *GetParam(); }
};

// These draw from RapidCheck, and shrink toward the least value.
int pick(int least, int greatest);
bool one_in(int count);
cases::Values any_values(int exponent);
cases::Operand any_operand(int exponent, bool is_output = false);
cases::Recipe any_recipe();
std::string any_schedule(const MatmulProblem& problem);

}  // namespace samebit::cpu
