#include "support/trial.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.hpp"
#include "contract/packed_panels.hpp"
#include "ops/arithmetic.hpp"
#include "ops/context.hpp"
#include "ops/matmul.hpp"
#include "support/weights.hpp"

namespace samebit::test {
namespace {

constexpr std::size_t workspace_guard_bytes = 4096;

// By the target, not the device: a device that fails a probe must fail the test, and a first call must stay the first.
Arithmetic arithmetic_of(const Device& device, const Case& spec) {
  const ArithmeticRequest request{spec.a.dtype,  spec.weights ? spec.a.dtype : spec.b.dtype,
                                  spec.contract, spec.compute,
                                  spec.k_pieces, spec.int_dot};
  Context& context = context_of(device);
  const Target* target = context.backend().target();
  return target != nullptr ? resolve_arithmetic(*target, request) : resolve_arithmetic(context, request);
}

Tensor only_row(const Tensor& matrix) {
  return {matrix.data(), matrix.dtype(), {matrix.shape().back()}, {matrix.strides().back()}};
}

void mirror_halves(Trial& trial) {
  const std::int64_t half = trial.spec.weights ? mirrored_depth(trial.weights) : trial.spec.k / 2;
  const std::uint32_t sign = encode(trial.b.dtype(), -0.0F);
  for (std::int64_t matrix = 0; matrix < trial.expected.matrices(); ++matrix) {
    for (std::int64_t k = 0; k < half; ++k) {
      if (auto& weight = trial.norm_weight) weight->set(0, 0, half + k, weight->get(0, 0, k));
      for (std::int64_t row = 0; row < trial.spec.m; ++row)
        trial.a.set(matrix, row, half + k, trial.a.get(matrix, row, k));
      for (std::int64_t col = 0; col < trial.b.cols(); ++col) {
        trial.b.set(matrix, half + k, col, trial.b.get(matrix, k, col) ^ sign);
      }
    }
  }
}

void check_sample(const Trial& trial) {
  const Case& spec = trial.spec;
  std::mt19937_64 random(1);
  for (int sample = 0; sample < 256; ++sample) {
    const auto pick = [&](std::int64_t extent, int every) {
      return sample % every == 0 ? extent - 1 : static_cast<std::int64_t>(random() % extent);
    };
    const std::int64_t matrix = pick(trial.expected.matrices(), 3), row = pick(spec.m, 4), col = pick(spec.n, 5);
    if (trial.expected.get(matrix, row, col) == reference_element(trial.call(matrix), 0, row, col)) continue;
    fail(ErrorKind::internal, "the CPU differs from the reference at [{},{},{}]", matrix, row, col);
  }
}

void expect_from_cpu(Trial& trial) {
  MatmulOptions options = trial.host_options();
  options.contract = name_of(trial.arithmetic.contract);
  matmul(context_of(Device("cpu")), trial.a.on_host(), trial.host_b(), trial.expected.on_host(), options);
  check_sample(trial);
}

}  // namespace

Case Case::of(DType dtype) const {
  Case result = *this;
  result.a.dtype = result.b.dtype = result.out.dtype = dtype;
  return result;
}

Case Case::sized(std::int64_t rows, std::int64_t cols, std::int64_t depth) const {
  Case result = *this;
  std::tie(result.m, result.n, result.k) = std::tie(rows, cols, depth);
  return result;
}

Trial::Trial(const Device& on, Case from)
    : device(on),
      spec(std::move(from)),
      arithmetic(arithmetic_of(device, spec)),
      a(spec.a, spec.batch, spec.m, spec.k, spec.guard_bytes),
      b(spec.b, spec.batch, spec.k, spec.weights ? 0 : spec.n, spec.guard_bytes),
      before(spec.out, spec.batch, spec.m, spec.n, spec.guard_bytes),
      expected(before) {
  if (spec.bias) bias.emplace(*spec.bias, Extents{}, 1, spec.n, spec.guard_bytes);
  if (spec.c) c.emplace(*spec.c, spec.batch, spec.m, spec.n, spec.guard_bytes);
  if (spec.norm) norm_weight.emplace(*spec.norm, Extents{}, 1, spec.k, spec.guard_bytes);
  if (spec.prepare) {
    spec.prepare(*this);
  } else {
    fill_inputs();
    compute_expected();
  }
}

void Trial::fill_inputs() {
  const bool half = a.dtype() == DType::f16 || b.dtype() == DType::f16 || spec.compute == Compute::f16;
  fill(a, {.values = spec.values, .half_range = half, .left = true, .summands = spec.k, .seed = 1});
  fill(b, {.values = spec.values, .half_range = half, .summands = spec.k, .seed = 2});
  if (spec.weights) weights = weights_with(spec.values, *spec.weights, spec.n, spec.k);
  if (norm_weight) fill(*norm_weight, {.seed = 5});
  if (spec.values == Values::cancelling) mirror_halves(*this);
  const auto fill_addend = [&](GuardedTensor& addend, std::uint64_t seed) {
    // Addends of the size of a tiny operand would hide the sum.
    const Values values = spec.values == Values::tiny ? Values::subnormal : spec.values;
    fill(addend, {.values = values, .half_range = addend.dtype() == DType::f16, .left = true, .seed = seed});
  };
  if (bias) fill_addend(*bias, 3);
  // With a beta of 0, c keeps its NaNs, which must not show.
  if (c && spec.beta != 0) fill_addend(*c, 4);
  if (spec.in_place && spec.beta != 0) fill_addend(before, 4);
}

void Trial::compute_expected() {
  if (spec.weights) panels = repack(weights);
  const std::int64_t most_products = device.name() == "cpu" ? 400'000'000 : 20'000'000;
  if (expected.matrices() * spec.m * spec.n * spec.k > most_products) return expect_from_cpu(*this);
  for (std::int64_t matrix = 0; matrix < expected.matrices(); ++matrix) reference_matmul(call(matrix));
}

MatmulCall Trial::call(std::int64_t matrix) const {
  MatmulCall call{.m = spec.m,
                  .n = spec.n,
                  .k = spec.k,
                  .a = a.view(matrix),
                  .b = b.view(matrix),
                  .out = expected.view(matrix),
                  .alpha = spec.alpha,
                  .beta = spec.beta,
                  .arithmetic = arithmetic,
                  .packed = spec.weights};
  if (spec.weights) call.b = {host_b().data(), a.dtype()};
  if (norm_weight) call.norm.emplace(LeadingNorm{norm_weight->view(0), spec.eps}).weight.row_stride = 0;
  if (bias) call.bias.emplace(bias->view(0)).row_stride = 0;
  if (c && spec.beta != 0) call.c = c->view(matrix);
  if (spec.in_place && spec.beta != 0) call.c = before.view(matrix);
  return call;
}

RightOperand Trial::host_b() const {
  return spec.weights ? RightOperand(*spec.weights, panels.data(), spec.n, spec.k) : RightOperand(b.on_host());
}

MatmulOptions Trial::host_options() const {
  MatmulOptions options{.contract = spec.contract,
                        .compute = spec.compute,
                        .k_pieces = spec.k_pieces,
                        .alpha = spec.alpha,
                        .beta = spec.beta,
                        .int_dot = spec.int_dot,
                        .norm_eps = spec.eps};
  if (norm_weight) options.norm_weight = only_row(norm_weight->on_host());
  if (bias) options.bias = only_row(bias->on_host());
  if (c) options.c = c->on_host();
  if (spec.in_place) options.c = before.on_host();
  return options;
}

std::string Trial::text() const {
  std::string text =
      fmt::format("{} in {}, a={} b={} out={}", name_of(arithmetic.contract), name_of(arithmetic.operands), a.text(),
                  spec.weights ? std::string(name_of(*spec.weights)) : b.text(), expected.text());
  if (spec.int_dot) text += " int_dot";
  if (norm_weight) text += " norm=" + norm_weight->text();
  if (bias) text += " bias=" + bias->text();
  if (c || spec.in_place) text += fmt::format(" c={} beta={}", c ? c->text() : "out", spec.beta);
  if (spec.alpha != 1) text += fmt::format(" alpha={}", spec.alpha);
  if (spec.k_pieces != 1) text += fmt::format(" k_pieces={}{}", spec.k_pieces, spec.workspace ? " +workspace" : "");
  return fmt::format("{} ({})", text, spec.label.empty() ? name_of(spec.values) : spec.label);
}

DeviceTrial::DeviceTrial(const Trial& trial, Backend& memory, const std::string& schedule)
    : trial_(trial),
      memory_(memory),
      out(place(trial.before)),
      a(place(trial.a)),
      b(place(trial.b)),
      options(trial.host_options()) {
  options.schedule = schedule;
  options.stream = memory.own_stream();
  if (trial.spec.weights) packed_.emplace(trial.device, trial.weights);
  if (trial.norm_weight) options.norm_weight = only_row(place(*trial.norm_weight));
  if (trial.bias) options.bias = only_row(place(*trial.bias));
  if (trial.c) options.c = place(*trial.c);
  if (trial.spec.in_place) options.c = out;
  if (trial.spec.workspace) add_workspace();
}

Tensor DeviceTrial::place(const GuardedTensor& tensor) {
  std::byte* base = buffers_.emplace_back(memory_.allocate(tensor.bytes().size())).get();
  memory_.upload(base, tensor.bytes().data(), tensor.bytes().size());
  return tensor.at(base);
}

void DeviceTrial::add_workspace() {
  const std::size_t bytes = matmul_workspace_bytes(trial_.device, a, operand(), out, options);
  if (bytes == 0) return;
  std::byte* base = buffers_.emplace_back(memory_.allocate(bytes + workspace_guard_bytes)).get();
  memory_.fill(base, poison, bytes + workspace_guard_bytes);
  options.workspace = {base, bytes};
}

void DeviceTrial::reset_output() {
  memory_.upload(buffers_.front().get(), trial_.before.bytes().data(), trial_.before.bytes().size());
}

std::vector<std::byte> DeviceTrial::fetch(const std::byte* from, std::size_t bytes) const {
  std::vector<std::byte> fetched(bytes);
  memory_.download(fetched.data(), from, bytes);
  return fetched;
}

std::string DeviceTrial::difference() const {
  memory_.synchronize(options.stream);
  if (!options.workspace.empty()) {
    const auto guard = fetch(options.workspace.data() + options.workspace.size(), workspace_guard_bytes);
    if (guard != std::vector(workspace_guard_bytes, poison)) return "memory past the workspace was written";
  }
  return trial_.expected.difference(fetch(buffers_.front().get(), trial_.expected.bytes().size()));
}

}  // namespace samebit::test
