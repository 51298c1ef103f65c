#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "backends/cpu/cpu_backend.hpp"
#include "device/executable.hpp"
#include "ops/arithmetic.hpp"
#include "ops/kernel_library.hpp"
#include "ops/kernels.hpp"

// The two ways in which an op comes by its kernels. `Base` is the op's `Kernels`.
namespace samebit {

/// What both ways need to know of an op.
template <class Base>
struct KernelBinding {
  /// Equal for the problems that one kernel serves, and unlike any other op's.
  std::string (*key_of)(const typename Base::Problem& problem, const std::string& schedule);
  Arguments (*arguments_of)(const typename Base::Call& call, void* workspace);

  [[nodiscard]] typename Base::Kernel kernel_of(std::shared_ptr<const Executable> executable) const {
    const bool uses_workspace = executable->signature().uses_scratch();
    return [executable = std::move(executable), uses_workspace, bind = arguments_of](const typename Base::Call& call,
                                                                                     void* workspace, Stream stream) {
      executable->launch(bind(call, uses_workspace ? workspace : nullptr), stream);
    };
  }
};

/// The identity of one of the CPU's kernels, with no tile.
Precompiled cpu_kernel(const std::string& schedule, const ir::Interface& interface);

/// The CPU's.
template <class Base>
class PrecompiledKernels : public Base {
 public:
  using Problem = typename Base::Problem;

  explicit PrecompiledKernels(KernelBinding<Base> binding) : binding_(binding) {}

  [[nodiscard]] std::size_t workspace_bytes(const Problem& /*problem*/, std::string_view /*schedule*/) const override {
    return 0;
  }
  [[nodiscard]] std::string source_hash(const Problem& /*problem*/, const std::string& /*schedule*/) override {
    return std::string(cpu_source_hash());
  }
  typename Base::Kernel load(const Problem& problem, const std::string& schedule, const GiveUp& /*give_up*/) override {
    return binding_.kernel_of(executable_of(problem, schedule));
  }
  [[nodiscard]] Identity identity(const Problem& problem, const std::string& schedule, bool /*build*/) override {
    return executable_of(problem, schedule)->identity();
  }

 private:
  [[nodiscard]] virtual std::shared_ptr<const Executable> wrap(const Problem& problem,
                                                               const std::string& schedule) const = 0;

  std::shared_ptr<const Executable> executable_of(const Problem& problem, const std::string& schedule) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const Executable>& executable = executables_[binding_.key_of(problem, schedule)];
    if (!executable) executable = wrap(problem, schedule);
    return executable;
  }

  KernelBinding<Base> binding_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Executable>> executables_;
};

/// Turns verified programs into executables, as far as a context's mode allows.
class ProgramLoader {
 public:
  using Program = KernelLibrary::Program;

  /// If it is `frozen`, it takes any toolchain's binary from the cache, and throws rather than compile.
  ProgramLoader(Backend& backend, KernelLibrary& library, BinaryCache cache, bool frozen)
      : backend_(backend), library_(library), cache_(std::move(cache)), frozen_(frozen) {}

  [[nodiscard]] const Target& target() const { return *backend_.target(); }
  [[nodiscard]] KernelLibrary& library() const { return library_; }

  [[nodiscard]] std::shared_ptr<const Executable> load(const Program& program, const GiveUp& give_up) const;
  [[nodiscard]] std::shared_ptr<const Executable> load_stored(const Program& program,
                                                              const std::string& toolchain) const;
  [[nodiscard]] Identity identity(const Program& program, bool build) const;

 private:
  [[nodiscard]] std::shared_ptr<const Executable> adopt(const Program& program, std::optional<Binary> binary) const;

  Backend& backend_;
  KernelLibrary& library_;
  BinaryCache cache_;
  bool frozen_;
};

/// Those of a device with a target.
template <class Base>
class GeneratedKernels : public Base {
 public:
  using Problem = typename Base::Problem;
  using Kernel = typename Base::Kernel;

  GeneratedKernels(KernelBinding<Base> binding, ProgramLoader loader) : binding_(binding), loader_(std::move(loader)) {}

  [[nodiscard]] std::string source_hash(const Problem& problem, const std::string& schedule) override {
    return program_of(problem, schedule).source;
  }
  Kernel load(const Problem& problem, const std::string& schedule, const GiveUp& give_up) override {
    return binding_.kernel_of(loader_.load(program_of(problem, schedule), give_up));
  }
  Kernel load_stored(const Problem& problem, const std::string& schedule, const std::string& toolchain) override {
    return binding_.kernel_of(loader_.load_stored(program_of(problem, schedule), toolchain));
  }
  [[nodiscard]] Identity identity(const Problem& problem, const std::string& schedule, bool build) override {
    return loader_.identity(program_of(problem, schedule), build);
  }

 protected:
  [[nodiscard]] const Target& target() const { return loader_.target(); }
  /// With the contract that the target's instructions are named for.
  [[nodiscard]] Problem on_target(Problem problem) const {
    problem.arithmetic = samebit::as_generated(problem.arithmetic, target());
    return problem;
  }

 private:
  /// The problem that the builder is given.
  [[nodiscard]] virtual Problem as_generated(const Problem& problem) const { return problem; }
  [[nodiscard]] virtual Verified compile(const Problem& generated, const std::string& schedule) const = 0;

  const KernelLibrary::Program& program_of(const Problem& problem, const std::string& schedule) {
    const Problem generated = as_generated(problem);
    return loader_.library().program(binding_.key_of(generated, schedule),
                                     [&] { return compile(generated, schedule); });
  }

  KernelBinding<Base> binding_;
  ProgramLoader loader_;
};

}  // namespace samebit
