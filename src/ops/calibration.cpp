#include "ops/calibration.hpp"

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/math.hpp"
#include "ops/matmul_scratch.hpp"
#include "tune/parallel.hpp"
#include "tune/samples.hpp"

namespace samebit {
namespace {

constexpr std::int64_t large_side = 4096;
/// A launch of this length has outgrown every fixed cost.
constexpr double long_launch_seconds = 2e-3;
/// With less, a device that compiles its kernels would spend all the time on that.
constexpr double least_seconds_with_compiler = 1;

/// A linear layer in the type that is multiplied, so that nothing but the instructions sets its speed.
MatmulProblem plain_problem(Arithmetic arithmetic, std::int64_t m, std::int64_t n, std::int64_t k) {
  const DType dtype = storage_of(arithmetic.operands);
  arithmetic.k_pieces = 1;
  return {.m = m,
          .n = n,
          .k = k,
          .a = {dtype},
          .b = {dtype, Contiguous::along_column},
          .out = {dtype},
          .arithmetic = arithmetic,
          .packed = arithmetic.int_dot ? std::optional(WeightFormat::q8_0) : std::nullopt};
}

struct Instrument {
  MatmulProblem problem;
  std::string schedule;
  MatmulKernel kernel;
};

class Calibration {
 public:
  Calibration(Backend& backend, MatmulKernels& kernels, Profile& profile, std::size_t scratch_bytes,
              const Deadline& deadline)
      : backend_(backend), kernels_(kernels), profile_(profile), scratch_bytes_(scratch_bytes), deadline_(deadline) {}

  double run(std::span<const MatmulProblem> workload) {
    const Target* target = backend_.target();
    // What loads the least work onto each byte: matrix units where there are any.
    const Arithmetic lightest =
        target != nullptr ? Arithmetic{target->default_contract(Format::bf16), Format::bf16} : Arithmetic{};
    if (profile_.launch_seconds == 0 || profile_.bytes_per_second == 0) {
      const MatmulProblem streaming = streaming_problem(lightest);
      steps_.push_back({{streaming, kernels_.default_schedule(streaming)}, &Calibration::measure_launch_and_bandwidth});
    }
    std::set<std::string> known;
    for (const MatmulProblem& problem : workload) {
      for (const std::string& schedule : kernels_.schedules(problem)) {
        const std::string family = kernels_.work(problem, schedule).instructions;
        if (family.empty() || profile_.flops_per_second.contains(family) || !known.insert(family).second) continue;
        plan_rate(problem.arithmetic, family);
      }
    }
    if (profile_.concurrent_blocks == 0) {
      // The largest tile of plain fma is bound by its own multiprocessor alone, and fills it.
      const MatmulProblem cube = plain_problem({}, large_side, large_side, large_side);
      const std::string largest = std::ranges::max(kernels_.schedules(cube), {}, [&](const std::string& schedule) {
        return kernels_.work(plain_problem({}, 1, 16, large_side), schedule).padded_flops;
      });
      steps_.push_back({{cube, largest}, &Calibration::measure_concurrency});
    }

    compile_in_parallel(steps_.size(),
                        [&](std::size_t index) {
                          Instrument& instrument = steps_[index].instrument;
                          attempt([&] {
                            instrument.kernel = kernels_.load(instrument.problem, instrument.schedule,
                                                              [&] { return deadline_.passed(); });
                          });
                        },
                        {});
    for (const Step& step : steps_) {
      if (step.instrument.kernel) attempt([&] { (this->*step.measure)(step.instrument); });
    }
    return peak_bytes_;
  }

 private:
  using Measure = void (Calibration::*)(const Instrument&);
  struct Step {
    Instrument instrument;
    Measure measure;
  };

  static MatmulProblem resized(const Instrument& instrument, std::int64_t m, std::int64_t n, std::int64_t k) {
    return plain_problem(instrument.problem.arithmetic, m, n, k);
  }

  /// One row against weights that are several times the cache, so that each pass evicts what the next one needs.
  [[nodiscard]] MatmulProblem streaming_problem(const Arithmetic& arithmetic) const {
    const auto bytes = std::clamp<std::size_t>(4 * backend_.info().cache_bytes, 256 << 10, 512 << 20);
    const auto n = static_cast<std::int64_t>(bytes) / (large_side * size_of(arithmetic.operands));
    return plain_problem(arithmetic, 1, round_up<std::int64_t>(n, 16), large_side);
  }

  void plan_rate(const Arithmetic& arithmetic, const std::string& family) {
    const MatmulProblem cube = plain_problem(arithmetic, large_side, large_side, large_side);
    for (const std::string& schedule : kernels_.schedules(cube)) {
      if (kernels_.work(cube, schedule).instructions != family) continue;
      return steps_.push_back({{cube, schedule}, &Calibration::measure_rate});
    }
  }

  // The search that follows finds and reports a kernel's failure.
  void attempt(const std::function<void()>& work) const try {
    if (!deadline_.passed()) work();
  } catch (const GaveUp&) {
    return;
  } catch (const Error&) {
    return;
  }

  MatmulScratch scratch_for(const Instrument& instrument, const MatmulProblem& problem, double other_bytes = 0) {
    constexpr auto warm = MatmulScratch::Weights::warm;
    const double bytes = other_bytes + MatmulScratch::bytes_for(backend_, kernels_, problem, instrument.schedule, warm);
    if (bytes > static_cast<double>(scratch_bytes_) || deadline_.passed()) throw GaveUp();
    peak_bytes_ = std::max(peak_bytes_, bytes);
    MatmulScratch scratch(backend_, kernels_, problem, {&instrument.schedule, 1}, warm);
    if (!scratch.randomise(deadline_)) throw GaveUp();
    return scratch;
  }

  /// The best of a few, for one launch.
  double seconds_of(const Instrument& instrument, const MatmulCall& call, int launches) {
    const Stopwatch stopwatch = backend_.stopwatch([&](Stream stream) {
      for (int launch = 0; launch < launches; ++launch) instrument.kernel(call, nullptr, stream);
    });
    if (deadline_.passed()) throw GaveUp();
    double best = stopwatch();
    for (int more = 0; more < 3 && best < 10 * long_launch_seconds && !deadline_.passed(); ++more) {
      best = std::min(best, stopwatch());
    }
    if (!(best > 0)) throw GaveUp();
    return best / launches;
  }

  [[nodiscard]] double beyond_launch(double seconds) const {
    return std::max(seconds - profile_.launch_seconds, seconds / 2);
  }

  void measure_launch_and_bandwidth(const Instrument& instrument) {
    {
      const MatmulScratch least = scratch_for(instrument, resized(instrument, 1, 16, 16));
      const double alone = seconds_of(instrument, least.call(), 1);
      const double launch = seconds_of(instrument, least.call(), launches_per_sample(alone, 0.2e-3));
      std::vector<double> round_trips(9);
      for (double& seconds : round_trips) {
        const double start = steady_seconds();
        instrument.kernel(least.call(), nullptr, backend_.own_stream());
        backend_.synchronize(backend_.own_stream());
        seconds = steady_seconds() - start;
      }
      profile_.launch_seconds = launch;
      profile_.submit_seconds = std::max(median(round_trips) - launch, 0.0);
    }
    const MatmulScratch streaming = scratch_for(instrument, instrument.problem);
    profile_.bytes_per_second = kernels_.work(instrument.problem, instrument.schedule).bytes /
                                beyond_launch(seconds_of(instrument, streaming.call(), 2));
  }

  /// On ever larger cubes, until a launch is long. The next would take eight times as long.
  void measure_rate(const Instrument& instrument) {
    for (std::int64_t side = 64;; side *= 2) {
      const MatmulProblem cube = resized(instrument, side, side, side);
      const double seconds = seconds_of(instrument, scratch_for(instrument, cube).call(), 1);
      if (seconds < long_launch_seconds && side < large_side) continue;
      const Work work = kernels_.work(cube, instrument.schedule);
      profile_.flops_per_second[work.instructions] = work.padded_flops / beyond_launch(seconds);
      return;
    }
  }

  /// Each member of a batch is one long block, and all read the same inputs. Time stays level as the batch grows, and
  /// doubles with the first block that has to wait.
  void measure_concurrency(const Instrument& instrument) {
    constexpr std::int64_t max_blocks = 4096;
    constexpr std::int64_t max_k = 1 << 18;
    const double long_block_seconds = std::max(30 * profile_.launch_seconds, 100e-6);
    std::int64_t k = 64;
    while (k < max_k && seconds_of(instrument, scratch_for(instrument, resized(instrument, 1, 16, k)).call(), 1) <
                            long_block_seconds) {
      k *= 2;
    }
    const ScratchMatrix::Shape outputs{max_blocks, 1, 16, instrument.problem.out};
    const MatmulScratch scratch = scratch_for(instrument, resized(instrument, 1, 16, k), outputs.allocated_bytes());
    const ScratchMatrix out(backend_, outputs);
    MatmulCall call = scratch.call();
    call.a.batch_stride = call.b.batch_stride = 0;
    call.out = out.view();
    const double one_wave = 1.5 * seconds_of(instrument, call, 1);
    const auto fits = [&](std::int64_t blocks) {
      call.batch = blocks;
      return blocks <= max_blocks && seconds_of(instrument, call, 1) < one_wave;
    };
    std::int64_t blocks = 1;
    while (fits(2 * blocks)) blocks *= 2;
    for (std::int64_t step = blocks / 2; step > 0; step /= 2) blocks += fits(blocks + step) ? step : 0;
    profile_.concurrent_blocks = static_cast<double>(blocks);
  }

  Backend& backend_;
  MatmulKernels& kernels_;
  Profile& profile_;
  std::size_t scratch_bytes_;
  const Deadline& deadline_;
  std::vector<Step> steps_;
  double peak_bytes_ = 0;
};

}  // namespace

double calibrate(Backend& backend, MatmulKernels& kernels, std::span<const MatmulProblem> workload, Profile& profile,
                 std::size_t scratch_bytes, const Deadline& deadline) {
  if (backend.target() != nullptr && deadline.seconds_left() < least_seconds_with_compiler) return 0;
  return Calibration(backend, kernels, profile, scratch_bytes, deadline).run(workload);
}

}  // namespace samebit
