#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/op.hpp"
#include "cli/text.hpp"
#include "ops/context.hpp"

namespace samebit::cli {
namespace {

Context& generating_device(const Options& options) {
  if (options.device.empty()) fail(ErrorKind::bad_input, "emit: name a --target, or a --device to emit for");
  Context& context = context_of(Device(options.device));
  if (context.backend().target() == nullptr) {
    fail(ErrorKind::unsupported, "emit: {} runs no generated kernels; name a --target, or another device",
         context.name());
  }
  return context;
}

}  // namespace

Exit emit(const Options& options) {
  const std::shared_ptr<const Spec> spec = parse_spec(options.subject, options.contract);
  Context* device = options.target.empty() ? &generating_device(options) : nullptr;
  const Target& target = device != nullptr ? *device->backend().target() : find_target(options.target);
  // A device has to earn the contract, and its matrix unit may follow another than its target expects.
  const auto probed = device != nullptr ? std::optional(spec->job(*device)->arithmetic().contract) : std::nullopt;

  const Verified verified = spec->compile(target, options.schedule);
  if (!options.json) {
    print(options.ir ? print_ir(verified) : emit_source(verified));
    return Exit::done;
  }
  Emission emission = spec->emission(target);
  emission.contract = probed;
  emission.as_ir = options.ir;
  print(emitted_json(verified, emission));
  return Exit::done;
}

}  // namespace samebit::cli
