#include "device/executable.hpp"

#include <utility>

#include "base/error.hpp"

namespace samebit {
namespace {

thread_local LaunchObserver* observer = nullptr;

class HostCode final : public DeviceCode {
 public:
  HostCode(const LaunchPlan& plan, std::function<void(const Arguments&)> run) : plan_(plan), run_(std::move(run)) {}

  [[nodiscard]] int resident_blocks(std::size_t /*kernel*/) const override { return 1; }

 private:
  void enqueue(Route& route, Stream /*stream*/) const override { run_(plan_.arguments_in(route.launches[0])); }

  const LaunchPlan& plan_;
  std::function<void(const Arguments&)> run_;
};

}  // namespace

Executable::Executable(const Backend& device, std::shared_ptr<const ir::Program> program, unsigned nullable,
                       Identity identity)
    : device_(device),
      program_(std::move(program)),
      identity_(std::move(identity)),
      digest_(identity_.digest()),
      signature_(program_->interface, ir::entry_name(*program_, 0), nullable) {
  const int count = static_cast<int>(program_->kernels.size());
  if (count > max_kernels) {
    fail(ErrorKind::unsupported, "{} has {} kernels; the limit is {}", identity_.schedule, count, max_kernels);
  }
  for (int kernel = 0; kernel < count; ++kernel) plans_.emplace_back(program_, kernel);
}

Executable::Executable(const Backend& device, const Verified& verified, const Build& build,
                       std::unique_ptr<DeviceCode> code)
    : Executable(device, shared_program(verified), 0, identity_of(verified, build)) {
  code_ = std::move(code);
  for (std::size_t kernel = 0; kernel < plans_.size(); ++kernel)
    resident_blocks_[kernel] = code_->resident_blocks(kernel);
}

Executable::Executable(const Backend& device, const Precompiled& kernel, std::function<void(const Arguments&)> run)
    : Executable(device, std::make_shared<ir::Program>(kernel.outline()), kernel.nullable, identity_of(kernel)) {
  code_ = std::make_unique<HostCode>(plans_.front(), std::move(run));
}

Route Executable::bind(const Arguments& arguments) const {
  // Clearing the launches would cost more than filling them in.
  Route route;  // NOLINT(*-member-init)
  route.device = &device_;
  route.identity = digest_;
  // In pieces: a copy of the whole becomes a string instruction, which is slow to start.
  route.arguments.scalars = arguments.scalars;
#pragma GCC unroll 10
  for (std::size_t id = 0; id < max_tensors; ++id) route.arguments.tensors[id] = arguments.tensors[id];
  route.launch_count = static_cast<int>(plans_.size());
  for (int kernel = 0; kernel < route.launch_count; ++kernel)
    plans_[kernel].bind(arguments, resident_blocks_[kernel], route.launches[kernel]);
  return route;
}

Spans Executable::validate(const Route& route) const {
  if (route.device != &device_ || route.identity != digest_ || route.launch_count != std::ssize(plans_)) {
    fail(ErrorKind::internal, "{}: the route is for another device or other kernels", plans_.front().entry());
  }
  const Spans spans = signature_.check(route.arguments);
  for (int kernel = 0; kernel < route.launch_count; ++kernel)
    plans_[kernel].check(route.arguments, resident_blocks_[kernel], route.launches[kernel]);
  return spans;
}

void Executable::launch(Route& route, Stream stream) const {
  const Spans spans = validate(route);
  if (observer != nullptr) observer->before_launch(*this, route, spans);
  code_->enqueue(route, stream);
}

void Executable::launch(const Arguments& arguments, Stream stream) const {
  Route route = bind(arguments);
  launch(route, stream);
}

LaunchObserver::LaunchObserver() : outer_(std::exchange(observer, this)) {}
LaunchObserver::~LaunchObserver() { observer = outer_; }

}  // namespace samebit
