#include "ops/output_judge.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

/// Small enough to be compared while it is still in the host's cache.
constexpr std::size_t chunk_bytes = std::size_t{4} << 20;

}  // namespace

double OutputJudge::host_bytes(const ScratchMatrix::Shape& output) {
  return output.allocated_bytes() + std::min<double>(output.allocated_bytes(), chunk_bytes);
}

std::string OutputJudge::Expected::against(std::uint32_t found) const {
  return fmt::format("{} is {:#x}, and the reference has {:#x}", place, found, bits);
}

std::optional<Fault> OutputJudge::output_fault(const std::string& schedule) {
  if (!baseline_.empty()) return baseline_fault(schedule);

  std::vector<std::byte> output = std::move(baseline_);
  baseline_.clear();
  output.resize(memory_.size());
  backend_.download(output.data(), memory_.data(), memory_.size());
  baseline_ = std::move(output);
  baseline_schedule_ = schedule;
  const std::int64_t written = count_written(baseline_, dtype_);
  const std::optional<std::string> fault =
      written == outputs_ ? sampled_fault()
                          : fmt::format("it wrote {} elements, and the output has {}", written, outputs_);
  if (!fault) return std::nullopt;
  forget_baseline();
  return Fault{schedule, *fault};
}

std::optional<Fault> OutputJudge::baseline_fault(const std::string& schedule) {
  chunk_.resize(std::min(chunk_bytes, baseline_.size()));
  for (std::size_t first = 0; first < baseline_.size(); first += chunk_.size()) {
    const std::size_t bytes = std::min(chunk_.size(), baseline_.size() - first);
    backend_.download(chunk_.data(), &memory_[first], bytes);
    if (std::memcmp(chunk_.data(), &baseline_[first], bytes) == 0) continue;
    std::int64_t at = 0;
    while (element_bits(chunk_.data(), dtype_, at) == element_bits(&baseline_[first], dtype_, at)) ++at;
    return blame(schedule, static_cast<std::int64_t>(first) / size_of(dtype_) + at,
                 element_bits(chunk_.data(), dtype_, at));
  }
  return std::nullopt;
}

Fault OutputJudge::blame(const std::string& schedule, std::int64_t index, std::uint32_t bits) {
  const std::optional<Expected> expected = expected_at(index);
  if (!expected) {
    const bool baseline_wrote = baseline_[index * size_of(dtype_)] != poison;
    return {baseline_wrote ? baseline_schedule_ : schedule, "it wrote memory outside the output"};
  }
  if (bits != expected->bits) return {schedule, expected->against(bits)};
  return {baseline_schedule_, expected->against(element_bits(baseline_.data(), dtype_, index))};
}

}  // namespace samebit
