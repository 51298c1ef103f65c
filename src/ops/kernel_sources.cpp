#include "ops/kernel_sources.hpp"

#include "backends/cpu/machine.hpp"
#include "base/error.hpp"

namespace samebit {
namespace {

#ifdef __clang__
constexpr std::string_view host_compiler = __VERSION__;
#else
constexpr std::string_view host_compiler = "GCC " __VERSION__;
#endif

}  // namespace

Precompiled cpu_kernel(const std::string& schedule, const ir::Interface& interface) {
  return {.schedule = schedule,
          .interface = interface,
          .target = "cpu",
          .instruction = std::string(cpu::this_machine().kernels->name),
          .tile = "none",
          .source = std::string(cpu_source_hash()),
          .build = {host_compiler, own_code_digest()}};
}

std::shared_ptr<const Executable> ProgramLoader::load(const Program& program, const GiveUp& give_up) const {
  if (!frozen_ || !backend_.compiles()) return library_.build(program, cache_, give_up);
  std::optional<Binary> own = cache_.find(program.source, backend_.info().toolchain);
  return adopt(program, own ? std::move(own) : cache_.find_any(program.source));
}

std::shared_ptr<const Executable> ProgramLoader::load_stored(const Program& program,
                                                             const std::string& toolchain) const {
  return backend_.compiles() ? adopt(program, cache_.find(program.source, toolchain)) : load(program, {});
}

Identity ProgramLoader::identity(const Program& program, bool build) const {
  return build || !backend_.compiles() ? load(program, {})->identity() : identity_of(program.verified);
}

std::shared_ptr<const Executable> ProgramLoader::adopt(const Program& program, std::optional<Binary> binary) const {
  if (binary) return library_.adopt(program, *std::move(binary));
  fail(ErrorKind::unsupported,
       "{} is frozen, and the store {} has no binary of schedule '{}' for these types and layouts; tune the call on "
       "the same model ({}) with this version of samebit, then bring the result with `samebit cache export` and "
       "`import`",
       backend_.info().name, cache_.root().string(), program.verified.program().kernels.at(0).name,
       backend_.info().model);
}

}  // namespace samebit
