#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <new>
#include <stdexcept>

#include "base/error.hpp"
#include "ops/variant_dispatch.hpp"
#include "python/arrays.hpp"
#include "python/tools.hpp"
#include "tune/options.hpp"

namespace samebit::python {
namespace {

namespace nb = nanobind;

/// Keeps a search's memory for as long as Python has a view of it.
struct PrivateMemory {
  std::shared_ptr<std::byte> bytes;
};

/// The tuner stores the verdict `refused` for the first, and nothing for the second.
struct VariantRaised : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct VariantUndecided : std::bad_alloc {};

/// `ValueError: its message`
std::string text_of(const nb::python_error& error) {
  std::string type = nb::str(error.type().attr("__name__")).c_str();
  try {
    const nb::bytes message(nb::str(error.value()).attr("encode")("utf-8", "backslashreplace"));
    return fmt::format("{}: {}", type, message.c_str());
  } catch (const nb::python_error&) {
    return type;
  }
}

/// Calls the closures from a thread that has released the GIL, and carries their exceptions through the tuner.
class Closures {
 public:
  Closures(nb::handle launch, const Tensor& out, Stream stream) : launch_(launch), out_(out.data()), stream_(stream) {}

  void call(std::size_t variant, const Tensor& out, Stream stream) {
    if (is_interrupted_) throw VariantUndecided();
    const nb::gil_scoped_acquire locked;
    try {
      launch_(variant, std::bit_cast<std::uintptr_t>(out.data()),
              out.data() == out_ ? nb::none() : nb::cast(PrivateMemory{memory}),
              stream == stream_ ? nb::none() : nb::cast(std::bit_cast<std::uintptr_t>(stream)));
    } catch (const nb::python_error& error) {
      raised_ = std::current_exception();
      // Ctrl-C says nothing about the variant that it happened to hit.
      is_interrupted_ = !error.matches(PyExc_Exception);
      if (is_interrupted_ || is_out_of_memory(error)) throw VariantUndecided();
      throw VariantRaised(text_of(error));
    }
  }

  [[noreturn]] void raise_last() const { std::rethrow_exception(raised_); }
  [[nodiscard]] const std::atomic<bool>& is_interrupted() const { return is_interrupted_; }

  std::shared_ptr<std::byte> memory;

 private:
  // PyTorch's is no MemoryError.
  static bool is_out_of_memory(const nb::python_error& error) {
    return error.matches(PyExc_MemoryError) || error.type().attr("__name__").equal(nb::str("OutOfMemoryError"));
  }

  nb::handle launch_;
  const void* out_;
  Stream stream_;
  std::exception_ptr raised_;
  std::atomic<bool> is_interrupted_ = false;
};

/// The budget, the effort, and whether to retune.
using Search = std::tuple<double, std::string, bool>;
/// As in `VariantTiming` and `VariantResult`.
using Timing = std::tuple<std::string, std::string, std::string, double>;
using Outcome = std::tuple<std::string, bool, std::vector<Timing>>;

Outcome run_closures(const std::string& key, const std::vector<std::string>& names, nb::handle launch, nb::handle out,
                     bool graphs, const std::optional<Search>& search) {
  const Array array = array_of(out, "variants", "out");
  if (!array.is_writable) fail(ErrorKind::bad_input, "variants: out is read-only");
  Context& context = context_of(device_at(array.place));
  Stream stream = current_stream(array.place);
  Closures closures(launch, array.tensor, stream);
  VariantList variants;
  for (const std::string& name : names) {
    add_variant(variants, key, name, [&closures, variant = variants.size()](const Tensor& to, Stream on) {
      closures.call(variant, to, on);
    });
  }
  TuneOptions options;
  if (search) {
    const auto& [budget_seconds, effort, retune] = *search;
    options = tune_options(parse_effort(effort), budget_seconds);
    options.retune = retune;
    options.stop = &closures.is_interrupted();
  }

  try {
    const nb::gil_scoped_release unlocked;
    const VariantResult result = run_variants(context, {key, variants, array.tensor, stream, graphs, &closures.memory},
                                              search ? &options : nullptr);
    std::vector<Timing> timings;
    timings.reserve(result.timings.size());
    for (const VariantTiming& timing : result.timings)
      timings.emplace_back(timing.name, name_of(timing.verdict), timing.detail, timing.seconds);
    return {result.winner, result.from_store, std::move(timings)};
  } catch (const VariantRaised&) {
    closures.raise_last();
  } catch (const VariantUndecided&) {
    closures.raise_last();
  }
}

}  // namespace

void bind_variants(nb::module_& tools) {
  const nb::class_<PrivateMemory> opaque(tools, "PrivateMemory");
  tools.def("run_variants", run_closures, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
            nb::arg().none());
}

}  // namespace samebit::python
