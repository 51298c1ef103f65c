#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "ops/variant_code.hpp"
#include "ops/variant_output.hpp"
#include "samebit/variants.hpp"
#include "tune/subject.hpp"

namespace samebit {

/// One call of a `Variants`. It owns nothing.
struct VariantCall {
  std::string_view key;
  std::span<const std::pair<std::string, Variants::Kernel>> variants;  ///< At least one.
  Tensor out;
  Stream stream = nullptr;
  bool graphs = true;
  /// If it is set, it gets a share in a search's private memory, for closures that may keep a view of that.
  std::shared_ptr<std::byte>* private_memory = nullptr;

  /// Null if there is none of that name.
  [[nodiscard]] const Variants::Kernel* find(std::string_view name) const;
  /// Null unless that variant is a `MatmulSchedule`'s.
  [[nodiscard]] const GeneratedVariant* generated(std::string_view name) const;
};

/// A caller's closures as the tuner's candidates. They are only ever called on the thread that made this.
class VariantSubject final : public Subject {
 public:
  VariantSubject(Backend& backend, const VariantCall& call);

  /// Checks variants against the reference before any is timed. The tuner would check only the one about to win, and
  /// leave the caller unaware of a slow variant's fault. Throws if the reference is itself at fault.
  void screen(std::span<const std::string> names, const Deadline& deadline);
  /// Why `screen` rejected the variant; null if it has not.
  [[nodiscard]] const VariantTiming* rejection(const std::string& name) const;

  [[nodiscard]] std::string tuning_class() const override { return class_; }
  [[nodiscard]] std::vector<std::string> candidates() const override;
  [[nodiscard]] bool allows(const std::string& candidate) const override { return call_.find(candidate) != nullptr; }
  /// A closure's code cannot be seen, so the caller's key stands for it.
  [[nodiscard]] std::string source_hash(const std::string& candidate) const override;
  [[nodiscard]] double scratch_bytes(const std::string& /*candidate*/) const override {
    return VariantOutput::bytes_for(call_.out);
  }
  /// Passes on what `screen` found.
  void build(const std::string& candidate, const GiveUp& give_up) override;
  std::unique_ptr<Testbed> prepare(const std::vector<std::string>& candidates, int launches,
                                   const Deadline& deadline) override;

 private:
  class Bed;

  void screen_reference();
  VariantTiming judge(const std::string& name);
  std::string fault_of(const std::string& name);
  [[nodiscard]] bool survives_capture(const std::string& name);
  Stopwatch stopwatch(const std::string& name, int launches);

  Backend& backend_;
  VariantCall call_;
  bool on_host_;
  bool graphs_;
  std::string class_;
  std::unique_ptr<VariantOutput> output_;
  std::map<std::string, VariantTiming> screened_;  ///< Those that passed have the verdict `kept`.
};

}  // namespace samebit
