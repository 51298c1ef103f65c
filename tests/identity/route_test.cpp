#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "backends/sim/sim_backend.hpp"
#include "device/executable.hpp"
#include "own_schedules/tiled.hpp"
#include "schedules/matmul.hpp"
#include "schedules/shipped.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using testing::IsEmpty;

void* address(std::uintptr_t number) { return reinterpret_cast<void*>(number); }
void* moved(void* data, std::int64_t bytes) { return address(reinterpret_cast<std::uintptr_t>(data) + bytes); }

/// A schedule on a device that counts its launches, and touches no memory.
class Counted {
 public:
  Counted(const MatmulProblem& problem, const Target& target, const std::string& schedule)
      : device_(open_simulator(target)),
        executable(*device_, compile_gpu_matmul(problem, target, schedule), {}, std::make_unique<Code>(enqueued)),
        arguments(arguments_of(problem, executable.signature().uses_scratch())) {}

 private:
  struct Code final : DeviceCode {
    explicit Code(int& counter) : count(counter) {}
    [[nodiscard]] int resident_blocks(std::size_t /*kernel*/) const override { return 132; }
    void enqueue(Route& /*route*/, Stream /*stream*/) const override { ++count; }
    int& count;
  };

  static Arguments arguments_of(const MatmulProblem& problem, bool with_workspace) {
    std::uintptr_t end = 0;
    const auto place = [&] { return address(end += std::uintptr_t{1} << 40U); };
    const auto dense = [&](const OperandLayout& layout, std::int64_t rows, std::int64_t cols) {
      const bool by_rows = layout.contiguous == Contiguous::along_row;
      return MatrixView{place(), layout.dtype, 0, by_rows ? cols : 1, by_rows ? 1 : rows};
    };
    MatmulCall call{1,
                    problem.m,
                    problem.n,
                    problem.k,
                    dense(problem.a, problem.m, problem.k),
                    dense(problem.b, problem.k, problem.n),
                    dense(problem.out, problem.m, problem.n)};
    call.arithmetic = problem.arithmetic;
    call.packed = problem.packed;
    if (problem.packed) call.b = {place(), problem.a.dtype};
    if (problem.norm) call.norm = {{.data = place(), .dtype = problem.norm->dtype, .col_stride = 1}, 1e-5F};
    if (problem.bias) call.bias = MatrixView{.data = place(), .col_stride = 1};
    if (problem.c) call.c = dense({}, problem.m, problem.n);
    return gpu_matmul_arguments(call, with_workspace ? place() : nullptr);
  }

  std::unique_ptr<Backend> device_;

 public:
  int enqueued = 0;
  Executable executable;
  Arguments arguments;
};

/// Launches copies of a route with one field changed in each, and names those that were not refused.
class Tampering {
 public:
  Tampering(const Executable& executable, const Route& route) : executable_(executable), route_(route) {
    attempt("the device", [](Route& copy) { copy.device = nullptr; });
    for (std::size_t byte = 0; byte < sizeof(Digest); ++byte)
      attempt("the identity", [&](Route& copy) { copy.identity[byte] ^= 1U; });
    change_number(
        "the count of launches", [](Route & copy) -> auto& { return copy.launch_count; });
    change_arguments();
    for (int kernel = 0; kernel < route.launch_count; ++kernel) change_launch(kernel);
  }

  std::string accepted;

 private:
  void attempt(const std::string& what, const std::function<void(Route&)>& change) {
    Route copy = route_;
    change(copy);
    try {
      executable_.launch(copy, nullptr);
    } catch (const Error&) {
      return;
    }
    accepted += what + "; ";
  }

  template <class Field>
  void change_number(const std::string& what, const Field& field) {
    attempt(what + " plus 1", [&](Route& copy) { ++field(copy); });
    attempt(what + " minus 1", [&](Route& copy) { --field(copy); });
    // This one keeps what is aligned aligned.
    attempt(what + " plus 256", [&](Route& copy) { field(copy) += 256; });
  }

  void change_arguments() {
    const ir::Interface& interface = executable_.signature().interface();
    for (std::size_t id = 0; id < interface.scalars.size(); ++id)
      change_number(
          interface.scalars[id].name, [&](Route & copy) -> auto& { return copy.arguments.scalars[id]; });
    for (std::size_t id = 0; id < interface.tensors.size(); ++id) {
      const std::string& name = interface.tensors[id].name;
      attempt(name,
              [&](Route& copy) { copy.arguments.tensors[id].data = moved(route_.arguments.tensors[id].data, 256); });
      for (std::size_t axis = 0; axis < interface.tensors[id].extents.size(); ++axis)
        change_number(
            "a stride of " + name, [&](Route & copy) -> auto& { return copy.arguments.tensors[id].strides[axis]; });
    }
  }

  void change_launch(int kernel) {
    change_number(
        "the grid", [&](Route & copy) -> auto& { return copy.launches[kernel].blocks; });
    change_number(
        "the threads", [&](Route & copy) -> auto& { return copy.launches[kernel].threads; });
    change_number(
        "the shared bytes", [&](Route & copy) -> auto& { return copy.launches[kernel].shared_bytes; });
    change_number(
        "the count of maps", [&](Route & copy) -> auto& { return copy.launches[kernel].tensor_map_count; });
    // The maps before these bytes are encoded after validation.
    const ir::ParameterLayout& layout = executable_.plans()[kernel].layout();
    const std::size_t end = layout.scalars + 4 * executable_.signature().interface().scalars.size();
    for (std::size_t byte = layout.tensors.front(); byte < end; ++byte) {
      attempt("parameter byte " + std::to_string(byte),
              [&](Route& copy) { copy.launches[kernel].parameters[byte] ^= std::byte{0x10}; });
    }
    for (int map = 0; map < route_.launches[kernel].tensor_map_count; ++map) change_map(kernel, map);
  }

  void change_map(int kernel, int index) {
    const auto map = [&](Route& copy) -> TensorMapRequest& { return copy.launches[kernel].tensor_maps[index]; };
    attempt("a map's address", [&](Route& copy) { map(copy).data = moved(map(copy).data, 256); });
    attempt("a map's format",
            [&](Route& copy) { map(copy).format = map(copy).format == Format::f32 ? Format::tf32 : Format::f32; });
    change_number(
        "a map's rank", [&](Route & copy) -> auto& { return map(copy).rank; });
    change_number(
        "a map's swizzle", [&](Route & copy) -> auto& { return map(copy).swizzle_bytes; });
    for (int axis = 0; axis < max_tensor_rank; ++axis) {
      change_number(
          "a map's extent", [&](Route & copy) -> auto& { return map(copy).extents[axis]; });
      change_number(
          "a map's box", [&](Route & copy) -> auto& { return map(copy).box[axis]; });
      if (axis > 0)
        change_number(
            "a map's stride", [&](Route & copy) -> auto& { return map(copy).stride_bytes[axis - 1]; });
    }
  }

  const Executable& executable_;
  const Route& route_;
};

std::string accepted_changes(const Shipped& schedule) {
  Counted kernel(schedule.problem, *schedule.target, schedule.name);
  Route route = kernel.executable.bind(kernel.arguments);
  const Tampering tampering(kernel.executable, route);
  if (kernel.enqueued != 0) return "it was enqueued with a change to " + tampering.accepted;
  kernel.executable.launch(route, nullptr);
  return kernel.enqueued == 1 ? "" : "its true route was not enqueued";
}

TEST(Route, AChangeToAnyFieldIsRefusedBeforeEnqueue) {
  EXPECT_THAT(failures_of(one_of_each_structure(), accepted_changes), IsEmpty());
  EXPECT_THAT(failures_of(one_of_each_structure(all_fused()), accepted_changes), IsEmpty());
}

TEST(SlowRoute, AChangeToAnyFieldIsRefusedForEverySchedule) {
  EXPECT_THAT(failures_of(all_shipped(), accepted_changes), IsEmpty());
}

/// Keeps the routes that this thread launches.
struct Routes final : LaunchObserver {
  void before_launch(const Executable& executable, const Route& route, const Spans& /*spans*/) override {
    seen.emplace_back(&executable, route);
  }
  std::vector<std::pair<const Executable*, Route>> seen;
};

void expect_changes_refused(const Trial& trial, DeviceTrial& placed, const std::function<void()>& call) {
  call();
  Routes routes;
  call();
  ASSERT_EQ(routes.seen.size(), 1U);
  const auto [executable, route] = routes.seen.front();
  EXPECT_EQ(Tampering(*executable, route).accepted, "") << executable->identity().schedule << ", " << trial.text();
  EXPECT_EQ(routes.seen.size(), 1U);
  EXPECT_EQ(placed.difference(), "");
}

TEST(Route, SoIsOneOfEachScheduleOfTheCpu) {
  const Device cpu("cpu");
  for (const char* contract : {"fma", "mma-hopper"}) {
    for (const std::int64_t m : {1, 70}) {
      const Trial trial(cpu, {.m = m, .n = 600, .k = 300, .bias = Placement{}, .contract = contract});
      DeviceTrial placed(trial, context_of(cpu).backend());
      for (const std::string& name : matmul_schedules(cpu, placed.a, placed.b, placed.out, placed.options)) {
        placed.options.schedule = name;
        expect_changes_refused(trial, placed, [&] { placed.run(); });
      }
    }
  }
}

TEST(Route, SoIsOneOfAWrittenSchedule) {
  const Device device("sim:sm_80");
  const MatmulSchedule schedule = Tiled().schedule();
  const Trial trial(device, Case{.m = 8, .n = 8, .k = 16}.of(DType::f32));
  DeviceTrial placed(trial, context_of(device).backend());
  expect_changes_refused(trial, placed, [&] { schedule.run(device, placed.a, placed.b, placed.out, placed.options); });
}

/// Arguments that are wrong in themselves, in a route that agrees with them.
class UnsoundArguments : public testing::Test {
 protected:
  enum : std::uint8_t { a, b, out, bias, c, partials };
  static constexpr std::size_t m = 1, k = 3;

  static Counted kernel_for(std::string_view target, bool with_bias) {
    const Target& found = find_target(target);
    MatmulProblem problem{1, 128, 128, 128, {DType::bf16}, {DType::bf16, Contiguous::along_column}, {DType::bf16}};
    problem.arithmetic = {found.matrix_contract, Format::bf16};
    if (with_bias) problem.bias = problem.c = DType::bf16;
    return {problem, found, default_gpu_matmul_schedule(problem, found)};
  }

  void expect_refused(std::string_view words, const std::function<void(Arguments&)>& change) {
    Arguments arguments = kernel.arguments;
    change(arguments);
    EXPECT_THAT([&] { kernel.executable.launch(arguments, nullptr); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(std::string(words))));
    EXPECT_EQ(kernel.enqueued, 0);
  }

  Counted kernel = kernel_for("sm_90a", true);
};

TEST_F(UnsoundArguments, AreRefusedWithTheirCause) {
  expect_refused("m is 0", [](Arguments& x) { x.scalars[m] = 0; });
  expect_refused("k is -8", [](Arguments& x) { x.scalars[k] = -8; });
  expect_refused("a must not be null", [](Arguments& x) { x.tensors[a].data = nullptr; });
  expect_refused("aligned runs of 8", [](Arguments& x) { x.tensors[b].data = moved(x.tensors[b].data, 2); });
  expect_refused("aligned runs of 8", [](Arguments& x) { x.tensors[a].strides[1] += 1; });
  expect_refused("aligned runs of 8", [](Arguments& x) { x.scalars[k] -= 1; });
  expect_refused("beyond any memory", [](Arguments& x) { x.tensors[a].strides[1] = std::int64_t{1} << 62; });
  expect_refused("beyond any memory", [](Arguments& x) { x.tensors[a].data = address(-std::uintptr_t{256}); });
  expect_refused("out overlaps itself", [](Arguments& x) { x.tensors[out].strides[1] = 64; });
  expect_refused("out overlaps a", [](Arguments& x) { x.tensors[a].data = x.tensors[out].data; });
  expect_refused("out overlaps c", [](Arguments& x) { x.tensors[c].data = moved(x.tensors[out].data, 16); });
  expect_refused("partials must be null", [](Arguments& x) { x.tensors[partials].data = address(4096); });
}

// Validation has a quick way for plain tensors, and a general one.
RC_GTEST_PROP(Signature, AgreesWithTheGeneralTestsOfSpansAndOverlap, ()) {
  ir::Interface interface;
  std::vector<std::int64_t> shape, strides;
  std::vector<ir::Expr> extents;
  Arguments arguments;
  for (int axis = 0, rank = *rc::gen::element(1, 2, 3, 4); axis < rank; ++axis) {
    shape.push_back(*rc::gen::element(0, 1, 1, 2, 2, 3, 3, 1 << 30));
    strides.push_back(*rc::gen::element<std::int64_t>(0, 1, 1, 2, 3, 9, 27, -1, -9, 1 << 29, 1LL << 32, 1LL << 62));
    extents.emplace_back(static_cast<int>(shape.back()));
    arguments.tensors[0].strides[axis] = strides.back();
  }
  RC_PRE(std::ranges::count(shape, 1 << 30) < 2);
  const bool is_written = *rc::gen::arbitrary<bool>();
  interface.tensors.push_back({"x", DType::f32, is_written ? ir::Use::output : ir::Use::input, extents});
  arguments.tensors[0].data = address(*rc::gen::element<std::uintptr_t>(16, 1ULL << 40U, -16ULL));
  const Tensor tensor(arguments.tensors[0].data, DType::f32, shape, strides);
  const Signature signature(interface, "kernel");
  if (!is_addressable(tensor) || (is_written && self_overlap(tensor) == Overlap::yes)) {
    RC_ASSERT_THROWS_AS(signature.check(arguments), Error);
  } else {
    const ByteRange span = signature.check(arguments)[0];
    RC_ASSERT(span.begin == span_of(tensor).begin && span.end == span_of(tensor).end);
  }
}

TEST_F(UnsoundArguments, TheOutputMayBeItsOwnAddend) {
  kernel.arguments.tensors[c] = kernel.arguments.tensors[out];
  kernel.executable.launch(kernel.arguments, nullptr);
  EXPECT_EQ(kernel.enqueued, 1);
}

TEST_F(UnsoundArguments, ABiasIsRequiredOrForbidden) {
  expect_refused("bias must not be null", [](Arguments& x) { x.tensors[bias].data = nullptr; });
  Counted plain = kernel_for("sm_90a", false);
  plain.arguments.tensors[bias] = kernel.arguments.tensors[bias];
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "bias must be null",
                         [&] { plain.executable.launch(plain.arguments, nullptr); }));
}

TEST_F(UnsoundArguments, ARouteServesNoOtherKernel) {
  Counted other = kernel_for("sm_90a", false);
  Route route = other.executable.bind(other.arguments);
  route.device = kernel.executable.bind(kernel.arguments).device;
  EXPECT_TRUE(fails_with(ErrorKind::internal, "other kernels", [&] { kernel.executable.launch(route, nullptr); }));
}

}  // namespace
}  // namespace samebit::test
