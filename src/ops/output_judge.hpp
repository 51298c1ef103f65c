#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/matmul_scratch.hpp"
#include "tune/subject.hpp"

namespace samebit {

/// Compares the outputs of one problem's schedules, bit for bit. The first output that is written everywhere and equals
/// the reference where it is sampled becomes the baseline; each later one must equal the whole of it.
class OutputJudge {
 public:
  virtual ~OutputJudge() = default;

  /// What it keeps of an output.
  static double host_bytes(const ScratchMatrix::Shape& output);

  [[nodiscard]] std::int64_t outputs() const { return outputs_; }
  void forget_baseline() { baseline_.clear(); }
  /// The output's memory, guard bands included; empty until a kernel has passed.
  [[nodiscard]] std::span<const std::byte> baseline() const { return baseline_; }

 protected:
  /// One output by the reference.
  struct Expected {
    std::string place;  ///< `out[0, 2, 7]`
    std::uint32_t bits;

    [[nodiscard]] std::string against(std::uint32_t found) const;
  };

  /// The matrix must outlive it, and holds so many `outputs`.
  OutputJudge(Backend& backend, const ScratchMatrix& out, std::int64_t outputs)
      : backend_(backend), memory_(out.memory()), dtype_(out.view().dtype), outputs_(outputs) {}

  /// What is wrong with what the schedule has just written over poison. Where it differs from the baseline, the
  /// reference says which of them is at fault.
  std::optional<Fault> output_fault(const std::string& schedule);

 private:
  /// The first of the sampled outputs of the baseline that the reference does not have.
  virtual std::optional<std::string> sampled_fault() = 0;
  /// For an element of the output's memory; nothing if no output lies there.
  virtual std::optional<Expected> expected_at(std::int64_t index) = 0;

  std::optional<Fault> baseline_fault(const std::string& schedule);
  Fault blame(const std::string& schedule, std::int64_t index, std::uint32_t bits);

  Backend& backend_;
  std::span<const std::byte> memory_;
  DType dtype_;
  std::int64_t outputs_;
  std::vector<std::byte> baseline_;
  std::string baseline_schedule_;
  std::vector<std::byte> chunk_;
};

}  // namespace samebit
