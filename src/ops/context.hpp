#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/gate.hpp"
#include "device/backend.hpp"
#include "ops/matmul_job.hpp"
#include "ops/policy.hpp"
#include "ops/probe.hpp"
#include "ops/router.hpp"
#include "ops/variant_choices.hpp"
#include "samebit/device.hpp"
#include "tune/store.hpp"

namespace samebit {

class AppendKernels;
struct AttentionDispatch;
struct ConvDispatch;
struct RowDispatch;

/// What the contexts of one device share, whatever their stores and modes.
struct Hardware {
  explicit Hardware(std::unique_ptr<Backend> opened) : backend(std::move(opened)), library(*backend) {}

  std::unique_ptr<Backend> backend;
  KernelLibrary library;
  Gate timing;
};

/// All that a process keeps for one device, store and policy. Every member is safe to call from many threads.
class Context {
 public:
  /// `cache` is a folder like `cache_folder()`, or empty. With no `kernels`, the back end gets the ones that suit it.
  Context(std::shared_ptr<Hardware> hardware, const std::filesystem::path& cache, Policy policy,
          std::unique_ptr<MatmulKernels> kernels = nullptr);
  /// A context that shares nothing with any `Device`.
  Context(std::unique_ptr<Backend> backend, const std::filesystem::path& cache,
          std::unique_ptr<MatmulKernels> kernels = nullptr, const Policy& policy = {})
      : Context(std::make_shared<Hardware>(std::move(backend)), cache, policy, std::move(kernels)) {}

  [[nodiscard]] const std::string& name() const { return hardware_->backend->info().name; }
  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] Mode mode() const { return policy_.mode; }
  Backend& backend() { return *hardware_->backend; }
  KernelLibrary& library() { return hardware_->library; }
  Store& store() { return store_; }
  Probes& probes() { return probes_; }
  Router& router() { return router_; }
  MatmulKernels& kernels() { return *kernels_; }
  MatmulRoutes& routes() { return routes_; }
  RowDispatch& rows() { return *rows_; }
  AttentionDispatch& attention() { return *attention_; }
  ConvDispatch& conv() { return *conv_; }
  AppendKernels& append_kernels() { return *append_kernels_; }
  VariantChoices& variant_choices() { return variant_choices_; }
  /// Held while timing, since two measurements on one device would spoil each other. Calls never wait for it.
  Gate& timing_mutex() { return hardware_->timing; }

 private:
  std::shared_ptr<Hardware> hardware_;
  Policy policy_;
  Store store_;
  std::unique_ptr<MatmulKernels> kernels_;
  Probes probes_;
  Router router_;
  MatmulRoutes routes_;
  std::shared_ptr<RowDispatch> rows_;
  std::shared_ptr<AttentionDispatch> attention_;
  std::shared_ptr<ConvDispatch> conv_;
  std::shared_ptr<AppendKernels> append_kernels_;
  VariantChoices variant_choices_;
};

/// The context lasts as long as the process.
Context& context_of(const Device& device);

/// Lets `Device` open a back end that is not one of the library's, by the name in its info. The first of a name stays.
void add_device(std::unique_ptr<Backend> backend);

struct ContractOffer {
  Contract contract;
  std::string refusal;          ///< Why the device does not offer it; empty if it does.
  std::vector<Format> lacking;  ///< Operand formats that the device's matrix unit does not take.
};

/// One entry for each contract. It runs the device's probes, which may compile.
std::vector<ContractOffer> contract_offers(Context& context);

struct DeviceListing {
  std::string name;     ///< What `Device` takes; plain `cuda` if no GPU can be counted.
  std::string absence;  ///< Why it cannot be opened; empty if it can.
  bool simulated = false;
};

/// GPUs, the CPU, then one simulator for each target. The first that is not absent is the default device.
std::vector<DeviceListing> list_devices();

}  // namespace samebit
