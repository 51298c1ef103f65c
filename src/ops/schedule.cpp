#include "samebit/schedule.hpp"

#include <algorithm>
#include <array>
#include <mutex>

#include "ops/arithmetic.hpp"
#include "ops/matmul.hpp"
#include "ops/matmul_arguments.hpp"
#include "ops/matmul_emission.hpp"
#include "ops/schedule_draft.hpp"
#include "ops/variant_code.hpp"

namespace samebit {
namespace {

/// The verifier's name for each public fault. The first also stands for those that have no place here.
constexpr std::array faults{
    ir::Fault::malformed,     ir::Fault::too_large,         ir::Fault::missing_feature,  ir::Fault::shared_budget,
    ir::Fault::thread_budget, ir::Fault::register_budget,   ir::Fault::operand_mismatch, ir::Fault::misaligned,
    ir::Fault::out_of_bounds, ir::Fault::read_before_write, ir::Fault::overwrite_race,   ir::Fault::barrier_scope,
    ir::Fault::unretired_use, ir::Fault::k_order,           ir::Fault::precision,        ir::Fault::output_coverage};
static_assert(faults.size() == static_cast<std::size_t>(ScheduleFault::output_coverage) + 1);

ScheduleFault public_fault(ir::Fault fault) {
  const auto* found = std::ranges::find(faults, fault);
  return found == faults.end() ? ScheduleFault::malformed : static_cast<ScheduleFault>(found - faults.begin());
}

}  // namespace

/// A written schedule, and the kernels that calls have made of it.
class ScheduleKernels {
 public:
  explicit ScheduleKernels(ScheduleDraft draft)
      : digest(draft.digest()),
        matmul(std::move(draft).finish()),
        key_(fmt::format("'{}' ({})", matmul.name, digest)) {}

  void check_options(const MatmulOptions& options) const {
    if (!options.schedule.empty())
      fail(ErrorKind::bad_input, "schedule '{}': the options lock another schedule; leave that out", matmul.name);
    if (options.int_dot || options.norm_weight) {
      fail(ErrorKind::unsupported, "schedule '{}': it multiplies plain tensors, and takes no {}; use samebit::matmul",
           matmul.name, options.int_dot ? "int_dot" : "norm_weight");
    }
    if (options.k_pieces != 1) {
      fail(ErrorKind::unsupported, "schedule '{}': k_pieces is {}, and it sums one chain; use 1, or samebit::matmul",
           matmul.name, options.k_pieces);
    }
  }

  template <class ContextOrTarget>
  MatmulPlan plan(ContextOrTarget& where, const Tensor& a, const Tensor& b, const Tensor& out,
                  const MatmulOptions& options) const {
    check_options(options);
    check_matmul_shapes(a, b, out, options);
    return {a, b, out, options, resolve_arithmetic(where, {a.dtype(), b.dtype(), options.contract, options.compute})};
  }

  [[nodiscard]] Verified compile(const MatmulProblem& problem, const Target& target) const {
    const Verification verification = written::verify(matmul, problem, target);
    if (verification.verified) return *verification.verified;
    fail(ErrorKind::unsupported, "schedule '{}' is refused on {}: {}", matmul.name, target.name,
         verification.findings.text());
  }

  Context& context_for(const Device& device) const {
    Context& context = context_of(device);
    if (context.backend().target() != nullptr) return context;
    fail(ErrorKind::unsupported,
         "schedule '{}': {} runs no generated kernels; use a GPU, or sim:TARGET to simulate one", matmul.name,
         context.name());
  }

  /// A warm call reads no file, and a cold one holds up no other.
  std::shared_ptr<const MatmulKernel> kernel(Context& context, MatmulProblem problem) {
    problem.batch = problem.m = problem.n = problem.k = 0;
    std::unique_lock lock(mutex_);
    for (const Loaded& loaded : loaded_) {
      if (loaded.context == &context && loaded.problem == problem) return loaded.kernel;
    }
    lock.unlock();
    auto kernel = std::make_shared<const MatmulKernel>(generator(context)->load(problem, key_));
    lock.lock();
    return loaded_.emplace_back(Loaded{&context, problem, std::move(kernel)}).kernel;
  }

  GeneratedVariant::Sources sources(Context& context, const MatmulProblem& problem) const {
    const MatmulProblem probe = probe_problem(problem.arithmetic.contract, problem.arithmetic.operands);
    return {generator(context)->source_hash(problem, key_),
            context.kernels().source_hash(probe, context.kernels().default_schedule(probe))};
  }

  const std::string digest;
  const written::Matmul matmul;

 private:
  struct Loaded {
    const Context* context;
    MatmulProblem problem;
    std::shared_ptr<const MatmulKernel> kernel;
  };

  /// The device's library, store and mode treat it as they do a shipped schedule.
  std::unique_ptr<MatmulKernels> generator(Context& context) const {
    return matmul_kernels_for(
        context.backend(), context.library(), context.store().binaries(), context.mode() == Mode::frozen,
        [this](const MatmulProblem& problem, const Target& target, auto) { return compile(problem, target); });
  }

  const std::string key_;
  std::mutex mutex_;
  std::vector<Loaded> loaded_;
};

std::string_view name_of(ScheduleFault fault) {
  const auto index = static_cast<std::size_t>(fault);
  return index < faults.size() ? ir::name_of(faults[index]) : "unknown";
}

MatmulSchedule::MatmulSchedule(std::string name, const Block& block, const std::function<void(Writer&)>& write) {
  ScheduleDraft draft(std::move(name), block);
  Writer writer(draft);
  if (write) write(writer);
  kernels_ = std::make_shared<ScheduleKernels>(std::move(draft));
}

const std::string& MatmulSchedule::name() const { return kernels_->matmul.name; }

std::vector<ScheduleFinding> MatmulSchedule::verify(std::string_view target, const Tensor& a, const Tensor& b,
                                                    const Tensor& out, const MatmulOptions& options) const {
  const Target& found = find_target(target);
  const Verification verification =
      written::verify(kernels_->matmul, kernels_->plan(found, a, b, out, options).problem(), found);
  std::vector<ScheduleFinding> findings;
  for (const ir::Finding& finding : verification.findings.all())
    findings.push_back({public_fault(finding.fault), finding.subject, finding.detail});
  return findings;
}

EmittedSchedule MatmulSchedule::emit(std::string_view target, const Tensor& a, const Tensor& b, const Tensor& out,
                                     const MatmulOptions& options) const {
  const Target& found = find_target(target);
  const MatmulPlan plan = kernels_->plan(found, a, b, out, options);
  const Verified verified = kernels_->compile(plan.problem(), found);
  return {emit_source(verified), emitted_json(verified, matmul_emission(plan, found))};
}

void MatmulSchedule::run(const Device& device, const Tensor& a, const Tensor& b, const Tensor& out,
                         const MatmulOptions& options) const {
  Context& context = kernels_->context_for(device);
  kernels_->check_options(options);
  matmul(context, a, b, out, options, [&](const MatmulProblem& problem) { return kernels_->kernel(context, problem); });
}

Variants::Kernel MatmulSchedule::variant(const Device& device, const Tensor& a, const Tensor& b,
                                         const MatmulOptions& options) const {
  Context& context = kernels_->context_for(device);
  kernels_->check_options(options);
  return GeneratedVariant{.run =
                              [schedule = *this, device, a, b, options](const Tensor& out, Stream stream) {
                                MatmulOptions on_stream = options;
                                on_stream.stream = stream;
                                schedule.run(device, a, b, out, on_stream);
                              },
                          .digest = kernels_->digest,
                          .sources =
                              [kernels = kernels_, &context, a, b, options](const Tensor& out) {
                                return kernels->sources(context, kernels->plan(context, a, b, out, options).problem());
                              }};
}

}  // namespace samebit
