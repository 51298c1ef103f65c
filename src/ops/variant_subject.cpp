#include "ops/variant_subject.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/number.hpp"
#include "tune/stored_json.hpp"

namespace samebit {
namespace {

/// An edit to any of them starts a new search, in which even one that had lost or was refused takes part.
std::string schedules_in(const VariantCall& call) {
  std::string digests;
  for (const auto& [name, kernel] : call.variants) {
    if (const auto* generated = kernel.target<GeneratedVariant>()) digests += name + '\n' + generated->digest;
  }
  return digests.empty() ? "" : fmt::format(" schedules={:.16}", sha256_of_fields({"schedules", digests}));
}

/// The reference is part of the class, since it decides the bits.
std::string class_of(const VariantCall& call, bool on_host) {
  constexpr std::uintptr_t widest_vector = 16;
  const auto address = reinterpret_cast<std::uintptr_t>(call.out.data());
  const std::string& reference = call.variants.front().first;
  std::string text = fmt::format("variants out={}[{}]/{}/{}{}{} reference={}:{} key={}", name_of(call.out.dtype()),
                                 fmt::join(call.out.shape(), ","), fmt::join(call.out.strides(), ","),
                                 1 << std::countr_zero(address | widest_vector), on_host ? "/host" : "",
                                 schedules_in(call), reference.size(), reference, call.key);
  return stored::is_storable(text) ? text : "variants sha256=" + sha256_of_fields({"variants", text});
}

/// Turns whatever a closure throws into an `Error`, which the tuner turns into a verdict.
template <class Work>
auto contained(const Work& work) try {
  return work();
} catch (const OutOfMemory&) {
  throw;
} catch (const std::bad_alloc&) {
  throw OutOfMemory("it ran out of memory");
} catch (const std::exception& error) {
  fail(ErrorKind::unsupported, "it threw: {}", error.what());
} catch (...) {
  fail(ErrorKind::unsupported, "it threw something that is not a std::exception");
}

}  // namespace

const Variants::Kernel* VariantCall::find(std::string_view name) const {
  const auto found = std::ranges::find_if(variants, [&](const auto& variant) { return variant.first == name; });
  return found == variants.end() ? nullptr : &found->second;
}

const GeneratedVariant* VariantCall::generated(std::string_view name) const {
  const Variants::Kernel* kernel = find(name);
  return kernel == nullptr ? nullptr : kernel->target<GeneratedVariant>();
}

class VariantSubject::Bed final : public Testbed {
 public:
  explicit Bed(VariantSubject& subject) : subject_(subject) {}

  std::function<double()> stopwatch(const std::string& candidate, int launches) override {
    return [timed = contained([&] { return subject_.stopwatch(candidate, launches); })] { return contained(timed); };
  }

  // A second look, after the many launches of timing, catches more of the variants that are only sometimes wrong.
  std::optional<Fault> fault(const std::string& candidate) override {
    const std::string detail = contained([&] { return subject_.fault_of(candidate); });
    return detail.empty() ? std::nullopt : std::optional(Fault{candidate, detail});
  }

 private:
  VariantSubject& subject_;
};

VariantSubject::VariantSubject(Backend& backend, const VariantCall& call)
    : backend_(backend),
      call_(call),
      on_host_(backend.locate(std::array<const void*, 1>{call.out.data()}, call.stream) != 0),
      graphs_(call.graphs),
      class_(class_of(call, on_host_)) {}

std::vector<std::string> VariantSubject::candidates() const {
  std::vector<std::string> names;
  names.reserve(call_.variants.size());
  for (const auto& [name, kernel] : call_.variants) names.push_back(name);
  return names;
}

std::string VariantSubject::source_hash(const std::string& candidate) const try {
  const GeneratedVariant* generated = call_.generated(candidate);
  return generated == nullptr ? "closure" : generated->sources(call_.out).kernel;
} catch (const Error&) {
  return "refused";  // Screening gives the reason.
}

// The caller's stream orders the variant after the work that makes its inputs.
std::string VariantSubject::fault_of(const std::string& name) {
  return output_->fault([&] {
    try {
      (*call_.find(name))(output_->tensor(), call_.stream);
    } catch (...) {
      // What it had launched must not write into the next one's output.
      backend_.synchronize(call_.stream);
      throw;
    }
    backend_.synchronize(call_.stream);
  });
}

// A closure that waits spoils the capture, and one that ignores its stream leaves a graph that takes no time.
bool VariantSubject::survives_capture(const std::string& name) try {
  return contained([&] {
    const Stopwatch replay = stopwatch(name, 1);
    backend_.synchronize(call_.stream);
    return output_->fault([&] { replay(); }).empty();
  });
} catch (const Error&) {
  return false;
}

Stopwatch VariantSubject::stopwatch(const std::string& name, int launches) {
  const auto enqueue = [&kernel = *call_.find(name), out = output_->tensor(), launches](Stream stream) {
    for (int launch = 0; launch < launches; ++launch) kernel(out, stream);
  };
  if (graphs_) return backend_.stopwatch(enqueue);
  return [this, enqueue] {
    const double start = steady_seconds();
    enqueue(call_.stream);
    backend_.synchronize(call_.stream);
    return steady_seconds() - start;
  };
}

void VariantSubject::screen_reference() {
  const std::string& name = call_.variants.front().first;
  if (const std::string fault = fault_of(name); !fault.empty()) {
    fail(ErrorKind::bad_input,
         "variants of '{}': the first, '{}', cannot be the reference: {}; it must write all of the output and nothing "
         "else, without reading it, and give the same bits each time",
         call_.key, name, fault);
  }
}

VariantTiming VariantSubject::judge(const std::string& name) try {
  const bool is_reference = name == call_.variants.front().first;
  const std::string fault = is_reference ? "" : contained([&] { return fault_of(name); });
  if (!fault.empty()) return {name, Verdict::wrong_output, fault};
  // One clock for all, or their times could not be compared.
  if (graphs_ && backend_.compiles()) graphs_ = survives_capture(name);
  return {name, Verdict::kept};
} catch (const OutOfMemory& error) {
  return {name, Verdict::device_memory, error.what()};
} catch (const Error& error) {
  return {name, Verdict::refused, error.what()};
}

void VariantSubject::screen(std::span<const std::string> names, const Deadline& deadline) {
  if (!output_ && !deadline.passed()) {
    try {
      output_ = contained([&] { return std::make_unique<VariantOutput>(backend_, call_.out, on_host_); });
    } catch (const Error& error) {
      for (const std::string& name : names) screened_.insert({name, {name, Verdict::device_memory, error.what()}});
      return;
    }
    if (call_.private_memory != nullptr) *call_.private_memory = output_->memory();
    screen_reference();
  }
  for (const std::string& name : names) {
    if (output_ && !screened_.contains(name) && !deadline.passed()) screened_.emplace(name, judge(name));
  }
}

const VariantTiming* VariantSubject::rejection(const std::string& name) const {
  const auto found = screened_.find(name);
  return found == screened_.end() || found->second.verdict == Verdict::kept ? nullptr : &found->second;
}

void VariantSubject::build(const std::string& candidate, const GiveUp& /*give_up*/) {
  if (!screened_.contains(candidate)) throw GaveUp();
  const VariantTiming* rejected = rejection(candidate);
  if (rejected == nullptr) return;
  if (rejected->verdict == Verdict::device_memory) throw OutOfMemory(rejected->detail);
  throw Error(ErrorKind::unsupported, rejected->detail);
}

std::unique_ptr<Testbed> VariantSubject::prepare(const std::vector<std::string>& /*candidates*/, int /*launches*/,
                                                 const Deadline& /*deadline*/) {
  return std::make_unique<Bed>(*this);
}

}  // namespace samebit
