#include "backends/cpu/row_ops.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>
#include <random>
#include <set>

#include "cpu/any_call.hpp"
#include "support/errors.hpp"

namespace samebit::cpu {
namespace {

using Memory = std::vector<std::vector<std::byte>>;
using RowOpRun = std::function<void(const RowCall&)>;

enum class Fill : std::uint8_t { normal, tied, tiny, any_exponent, with_specials };

struct RowRecipe {
  RowOp op;
  std::int64_t rows, cols;
  Fill fill = Fill::normal;
  bool is_strided = false;
  unsigned seed = 0;
  bool is_f32 = false;  ///< Else each real tensor has a random type.
};

// A call whose types, optional tensors, settings and values are random.
class RowCase {
 public:
  explicit RowCase(const RowRecipe& recipe) : call(recipe.op), recipe_(recipe), random_(recipe.seed) {
    set_extents();
    call.settings[RowSetting::eps] = one_of({0.0, 1e-5, 3.0});
    call.settings[RowSetting::tanh] = call.settings[RowSetting::interleaved] = below(2);
    call.settings[RowSetting::temperature] = one_of({0.0, 0.1, 0.7, 1.0, 50.0});
    call.settings[RowSetting::top_k] = one_of({0, 0, 1, 5, 300});
    call.settings[RowSetting::top_p] = one_of({1.0, 1.0, 0.0, 0.5, 0.95});
    if (call.op == RowOp::pointwise) call.settings[RowSetting::function] = below(function_count);
    for (const RowTensorInfo& tensor : info_of(call.op).tensors) {
      const bool is_for_draws =
          call.op == RowOp::sample && (tensor.slot == RowSlot::seeds || tensor.slot == RowSlot::positions);
      if (tensor.is_optional && !is_for_draws && below(2) == 0) continue;
      if (tensor.slot != RowSlot::residual_out || call.has(RowSlot::residual)) add(tensor);
    }
    check_row_call(call);
  }

  // All memory, gaps and inputs included, after a run on a fresh copy of it.
  Memory result_of(const RowOpRun& run) {
    const Memory before = memory_;
    run(call);
    Memory after = memory_;
    for (std::size_t i = 0; i < memory_.size(); ++i) std::copy(before[i].begin(), before[i].end(), memory_[i].begin());
    return after;
  }
  Memory expected() {
    return result_of([](const RowCall& same) { reference_row_op(same); });
  }

  RowCall call;

 private:
  int below(std::int64_t count) { return static_cast<int>(random_() % count); }
  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  }

  void set_extents() {
    const bool is_tables = call.op == RowOp::rope_tables;
    call.extents[is_tables ? RowAxis::table_rows : RowAxis::rows] = recipe_.rows;
    call.extents[is_tables ? RowAxis::pairs : RowAxis::cols] =
        std::max<std::int64_t>(recipe_.cols, call.op == RowOp::sample);
    if (call.op != RowOp::rope) return;
    const std::int64_t pairs = recipe_.cols / 2 + 1;
    call.extents[RowAxis::pairs] = pairs;
    call.extents[RowAxis::cols] = 2 * pairs + one_of({0, 0, 3, 1030});
    call.extents[RowAxis::heads] = 1 + below(2);
    call.extents[RowAxis::table_rows] = recipe_.rows + 2;
  }

  float any_real(RowSlot slot) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (slot == RowSlot::temperatures) return one_of({0.0F, -1.0F, 1e-20F, 0.6F, 1.0F, 9.0F, infinity, NAN});
    if (slot == RowSlot::top_ps) return one_of({-1.0F, 0.0F, 1e-40F, 0.3F, 0.9F, 0.9999999F, 1.0F, NAN});
    const float value = std::normal_distribution<float>(0, 3)(random_);
    if (recipe_.fill == Fill::tied) return std::round(value);
    if (recipe_.fill == Fill::tiny) return std::ldexp(value, one_of({-130, -127, -64}));
    if (recipe_.fill == Fill::any_exponent) return std::ldexp(value, below(270) - 145);
    if (recipe_.fill == Fill::normal || below(recipe_.cols / 2 + 4) != 0) return value;
    return one_of({-0.0F, 1e-40F, -infinity, -infinity, infinity, NAN, float_of(~0U), 3e38F, -100.0F});
  }

  std::int64_t any_integer(RowSlot slot) {
    if (slot == RowSlot::seeds || below(8) == 0) return static_cast<std::int64_t>(random_());
    return below((slot == RowSlot::positions ? recipe_.rows : recipe_.cols) + 3) - 1;
  }

  // An input whose memory this output may take.
  std::optional<RowView> overwritten_input(const RowTensorInfo& tensor) {
    if (!tensor.is_output || tensor.axes.size() < 2 || below(3) != 0) return std::nullopt;
    return call.tensors[tensor.slot == RowSlot::residual_out ? RowSlot::residual : RowSlot::x];
  }

  void add(const RowTensorInfo& tensor) {
    if ((call.tensors[tensor.slot] = overwritten_input(tensor))) return;
    RowView view{.dtype = one_of({DType::f32, DType::f16, DType::bf16})};
    if (recipe_.is_f32) view.dtype = DType::f32;
    if (tensor.types == RowTypes::integer) view.dtype = one_of({DType::i32, DType::i64});
    if (tensor.types == RowTypes::like_x) view.dtype = call[RowSlot::x].dtype;
    std::int64_t size = recipe_.is_strided ? 1 + below(2) : 1;
    std::int64_t origin = 0;
    const bool is_transposed = recipe_.is_strided && below(4) == 0;
    for (std::size_t i = 0; i < tensor.axes.size(); ++i) {
      const std::size_t axis = is_transposed ? i : tensor.axes.size() - 1 - i;
      const std::int64_t extent = std::max<std::int64_t>(call.extents[tensor.axes[axis]], 1);
      const bool is_flipped = recipe_.is_strided && below(4) == 0;
      view.strides[axis] = is_flipped ? -size : size;
      origin += is_flipped ? (extent - 1) * size : 0;
      size = size * extent + (recipe_.is_strided ? below(3) : 0);
    }
    view.data = memory_.emplace_back(size * size_of(view.dtype)).data();
    for (std::int64_t i = 0; i < size; ++i) {
      if (is_real(view.dtype)) {
        store_element(view.data, view.dtype, i, any_real(tensor.slot));
      } else {
        store_integer(view, i, any_integer(tensor.slot));
      }
    }
    view.data = static_cast<std::byte*>(view.data) + origin * size_of(view.dtype);
    call.tensors[tensor.slot] = view;
  }

  RowRecipe recipe_;
  std::mt19937_64 random_;
  Memory memory_;
};

// Every thread is used, however small the problem.
RowOpRun rows_on(const Kernels& kernels, int threads, const std::string& schedule) {
  return [=, machine = Machine{&kernels, threads, 1}](const RowCall& call) { row_op_on(machine, call, schedule); };
}

bool can_split(RowOp op) { return op != RowOp::rope && op != RowOp::rope_tables; }

void check_any_calls(int rounds) {
  EXPECT_TRUE(rc::check([=] {
    for (int round = 0; round < rounds; ++round) {
      const RowRecipe recipe{.op = one_in(5) ? RowOp::sample : static_cast<RowOp>(pick(0, row_op_count - 1)),
                             .rows = pick(0, 4),
                             .cols = one_in(3) ? 16 * pick(0, 160) : pick(0, one_in(2) ? 40 : 2600),
                             .fill = static_cast<Fill>(pick(0, 4)),
                             .is_strided = one_in(2),
                             .seed = static_cast<unsigned>(pick(0, 1 << 30))};
      RowCase test(recipe);
      const Memory expected = test.expected();
      for (const Kernels& kernels : supported_kernels()) {
        const std::string schedule =
            can_split(recipe.op) && one_in(2) ? "split" : "whole-r" + std::to_string(pick(1, 3));
        RC_LOG() << kernels.name << ' ' << schedule << ' ' << info_of(recipe.op).name << '\n';
        const bool same = test.result_of(rows_on(kernels, pick(1, 5), schedule)) == expected;
        RC_ASSERT(same);
      }
    }
  }));
}

TEST(CpuRowOps, EqualTheReferenceOnAnyCall) { check_any_calls(6); }
TEST(SlowCpuRowOps, EqualTheReferenceOnManyMoreCalls) { check_any_calls(100); }

TEST(CpuRowOps, EveryFunctionEqualsTheReferenceOnEveryInstructionSet) {
  for (int function = 0; function < function_count; ++function) {
    for (const Fill fill : {Fill::normal, Fill::tiny, Fill::any_exponent, Fill::with_specials}) {
      RowCase test(
          {.op = RowOp::pointwise, .rows = 40, .cols = 37, .fill = fill, .seed = 5U + function, .is_f32 = true});
      test.call.settings[RowSetting::function] = function;
      const Memory expected = test.expected();
      for (const Kernels& kernels : supported_kernels()) {
        EXPECT_TRUE(test.result_of(rows_on(kernels, 1, "whole-r1")) == expected)
            << name_of(test.call.function()) << ' ' << kernels.name;
      }
    }
  }
}

// Its strands have two and three chunks, and its last chunk is ragged.
TEST(CpuRowOps, ShareALongRowAmongAnyNumberOfThreads) {
  for (const RowOpInfo& info : all_row_ops()) {
    if (!info.reduces) continue;
    RowCase test({.op = info.op, .rows = 1, .cols = 70001, .seed = 3});
    test.call.settings[RowSetting::temperature] = 2;
    test.call.settings[RowSetting::top_k] = 20000;
    test.call.settings[RowSetting::top_p] = 0.9;
    for (const RowSlot slot : {RowSlot::temperatures, RowSlot::top_ks, RowSlot::top_ps})
      test.call.tensors[slot].reset();
    const Memory expected = test.expected();
    for (const Kernels& kernels : supported_kernels()) {
      for (const int threads : {1, 3, 40}) {
        if (threads == 40 && &kernels != &fastest()) continue;
        EXPECT_TRUE(test.result_of(rows_on(kernels, threads, "split")) == expected)
            << info.name << ' ' << kernels.name << ' ' << threads;
      }
    }
  }
}

// Every logit has the greatest mass, so their sum needs 48 bits.
TEST_P(EachInstructionSet, DrawsFromTheLargestVocabulary) {
  float logit = 1;
  std::int32_t seed = 7, token = -1;
  RowCall call(RowOp::sample);
  call.extents[RowAxis::cols] = max_vocabulary;
  call.tensors[RowSlot::x] = RowView{&logit};
  call.tensors[RowSlot::seeds] = call.tensors[RowSlot::positions] = RowView{&seed, DType::i32};
  call.tensors[RowSlot::out] = RowView{&token, DType::i32};
  call.settings[RowSetting::top_p] = 0.5;
  static const std::int32_t expected = (reference_row_op(call), std::exchange(token, -1));
  rows_on(kernels(), 2, "split")(call);
  EXPECT_EQ(token, expected);
}

TEST(CpuRowOps, ListDistinctSchedulesThatGiveTheReferencesBits) {
  for (const RowOpInfo& info : all_row_ops()) {
    for (const RowRecipe& recipe :
         {RowRecipe{info.op, 0, 5}, RowRecipe{info.op, 1, 3000}, RowRecipe{info.op, 70, 33}}) {
      RowCase test(recipe);
      const RowProblem problem = problem_of(test.call);
      const std::vector<std::string> names = cpu_row_schedules(problem);
      EXPECT_EQ(names.at(0), default_cpu_row_schedule(problem));
      EXPECT_EQ(std::set(names.begin(), names.end()).size(), names.size());
      const Memory expected = test.expected();
      for (const std::string& name : names) {
        EXPECT_EQ(cpu_row_tasks(problem, name) > 0, recipe.rows > 0);
        EXPECT_TRUE(test.result_of([&](const RowCall& call) { cpu_row_op(call, name); }) == expected)
            << info.name << ' ' << name;
      }
    }
  }
}

TEST(CpuRowOps, RefuseAScheduleWithOneThatWouldWork) {
  const RowCase rope({RowOp::rope, 2, 8});
  EXPECT_TRUE(test::fails_with(ErrorKind::unsupported, "use whole-r", [&] { cpu_row_op(rope.call, "split"); }));
  for (const char* name : {"", "whole", "whole-r0", "whole-r01", "whole-r65537", "whole-r1-", "split-r1"}) {
    EXPECT_TRUE(test::fails_with(ErrorKind::bad_input, "is not a CPU schedule", [&] { cpu_row_op(rope.call, name); }));
  }
}

}  // namespace
}  // namespace samebit::cpu
