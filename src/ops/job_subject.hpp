#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tune/subject.hpp"

namespace samebit {

/// The part of a subject that its job answers.
template <class OpJob>
class JobSubject : public Subject {
 public:
  explicit JobSubject(OpJob job) : job_(std::move(job)) {}

  [[nodiscard]] std::string tuning_class() const override { return job_.tuning_class(); }
  [[nodiscard]] std::vector<std::string> candidates() const override { return job_.schedules(); }
  [[nodiscard]] bool allows(const std::string& name) const override { return job_.refusal(name).empty(); }
  [[nodiscard]] std::string source_hash(const std::string& name) const override { return job_.source_hash(name); }
  [[nodiscard]] Work work(const std::string& name) const override { return job_.work(name); }
  void build(const std::string& name, const GiveUp& give_up) override { job_.build(name, give_up); }

 protected:
  [[nodiscard]] const OpJob& job() const { return job_; }

 private:
  OpJob job_;
};

}  // namespace samebit
