#include "ops/context.hpp"

#include <utility>

#include "ops/append_kv_kernels.hpp"
#include "ops/attention_job.hpp"
#include "ops/conv_job.hpp"
#include "ops/row_job.hpp"
#include "samebit/error.hpp"

namespace samebit {

Context::Context(std::shared_ptr<Hardware> hardware, const std::filesystem::path& cache, Policy policy,
                 std::unique_ptr<MatmulKernels> kernels)
    : hardware_(std::move(hardware)),
      policy_(std::move(policy)),
      store_(cache, backend().info().model, backend().info().toolchain),
      kernels_(kernels ? std::move(kernels)
                       : matmul_kernels_for(backend(), hardware_->library, store_.binaries(), mode() == Mode::frozen)),
      probes_(backend(), *kernels_),
      router_(*this),
      routes_(*this, router_),
      rows_(std::make_shared<RowDispatch>(*this)),
      attention_(std::make_shared<AttentionDispatch>(*this)),
      conv_(std::make_shared<ConvDispatch>(*this)),
      append_kernels_(std::make_shared<AppendKernels>(*this)) {}

std::vector<ContractOffer> contract_offers(Context& context) {
  const Target* target = context.backend().target();
  const bool has_matrix_unit = target != nullptr && target->matrix_contract != Contract::fma;
  std::vector<ContractOffer> offers;
  for (const Contract contract : all_contracts) {
    ContractOffer& offer = offers.emplace_back(ContractOffer{contract});
    try {
      for (const Format operands : {Format::f32, Format::bf16, Format::f16, Format::tf32}) {
        if (operands == Format::f32 && uses_matrix_unit(contract)) continue;
        if (uses_matrix_unit(contract) && has_matrix_unit && !target->has_matrix_unit_for(operands)) {
          offer.lacking.push_back(operands);
        } else if (offer.refusal.empty()) {
          offer.refusal = context.probes().refusal(contract, operands);
        }
      }
    } catch (const Error& error) {
      offer.refusal = error.what();
    }
  }
  return offers;
}

}  // namespace samebit
