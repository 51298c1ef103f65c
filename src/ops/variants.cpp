#include "samebit/variants.hpp"

#include "base/error.hpp"
#include "ops/variant_dispatch.hpp"
#include "tune/stored_json.hpp"

namespace samebit {
namespace {

// Together they keep a record within its limit.
constexpr std::size_t max_variants = 1024;
constexpr std::size_t max_name_bytes = 256;

}  // namespace

void add_variant(VariantList& variants, std::string_view key, std::string name, Variants::Kernel kernel) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::bad_input, "variants of '{}': variant {} {}", key, variants.size() + 1, why);
  };
  if (name.empty() || name.size() > max_name_bytes || !stored::is_storable(name)) {
    refuse(fmt::format("needs a name of 1 to {} bytes of UTF-8, with no control character", max_name_bytes));
  }
  for (const auto& variant : variants) {
    if (variant.first == name) refuse(fmt::format("repeats the name '{}'", name));
  }
  if (!kernel) refuse("has an empty closure");
  if (variants.size() == max_variants) refuse(fmt::format("is over the limit of {}", max_variants));
  variants.emplace_back(std::move(name), std::move(kernel));
}

Variants::Variants(const Device& device, std::string key) : device_(device), key_(std::move(key)) {}

Variants& Variants::add(std::string name, Kernel kernel) {
  add_variant(variants_, key_, std::move(name), std::move(kernel));
  return *this;
}

Variants& Variants::without_graphs() {
  graphs_ = false;
  return *this;
}

VariantResult Variants::run(const Tensor& out, Stream stream) const {
  return run_variants(context_of(device_), {key_, variants_, out, stream, graphs_}, nullptr);
}

VariantResult Variants::tune(const Tensor& out, const TuneOptions& options, Stream stream) const {
  return run_variants(context_of(device_), {key_, variants_, out, stream, graphs_}, &options);
}

}  // namespace samebit
