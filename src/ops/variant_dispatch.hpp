#pragma once

#include "ops/context.hpp"
#include "ops/variant_subject.hpp"

namespace samebit {

using VariantList = std::vector<std::pair<std::string, Variants::Kernel>>;

/// `Variants::add`
void add_variant(VariantList& variants, std::string_view key, std::string name, Variants::Kernel kernel);

/// `Variants::tune` with the `asked` options; `Variants::run` if there are none.
VariantResult run_variants(Context& context, const VariantCall& call, const TuneOptions* asked);

}  // namespace samebit
