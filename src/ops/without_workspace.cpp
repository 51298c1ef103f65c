#include "ops/without_workspace.hpp"

namespace samebit {
namespace {

class WithoutWorkspace final : public Subject {
 public:
  explicit WithoutWorkspace(const Job& job) : job_(job), whole_(job.subject()) {}

  [[nodiscard]] std::string tuning_class() const override { return class_without_workspace(job_); }
  [[nodiscard]] std::vector<std::string> candidates() const override {
    std::vector<std::string> names = job_.schedules();
    std::erase_if(names, [&](const std::string& name) { return !allows(name); });
    return names;
  }
  [[nodiscard]] bool allows(const std::string& candidate) const override {
    return whole_->allows(candidate) && job_.workspace_bytes(candidate) == 0;
  }

  [[nodiscard]] Scope kind() const override { return whole_->kind(); }
  [[nodiscard]] std::string source_hash(const std::string& name) const override { return whole_->source_hash(name); }
  [[nodiscard]] Work work(const std::string& name) const override { return whole_->work(name); }
  [[nodiscard]] double scratch_bytes(const std::string& name) const override { return whole_->scratch_bytes(name); }
  void build(const std::string& name, const GiveUp& give_up) override { whole_->build(name, give_up); }
  std::unique_ptr<Testbed> prepare(const std::vector<std::string>& names, int launches,
                                   const Deadline& deadline) override {
    return whole_->prepare(names, launches, deadline);
  }

 private:
  const Job& job_;
  std::unique_ptr<Subject> whole_;
};

}  // namespace

std::string class_without_workspace(const Job& job) { return job.tuning_class() + " workspace=none"; }

std::unique_ptr<Subject> subject_without_workspace(const Job& job) { return std::make_unique<WithoutWorkspace>(job); }

}  // namespace samebit
