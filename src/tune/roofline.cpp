#include "tune/roofline.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace samebit {

double Roofline::Errors::mean() const { return std::exp(log_sum / count); }

std::optional<double> Roofline::uncorrected_seconds(const Work& work) const {
  const auto rate = profile_.flops_per_second.find(work.instructions);
  const bool only_streams = work.instructions.empty() && work.padded_flops == 0 && work.bytes > 0;
  const bool has_rate = rate != profile_.flops_per_second.end() && rate->second > 0;
  if ((!has_rate && !only_streams) || profile_.bytes_per_second <= 0) return std::nullopt;
  const double slots = std::max(profile_.concurrent_blocks, 1.0);
  const double blocks = std::max(work.blocks, 1.0);
  // A last wave that is not full takes as long as a full one. Memory only needs enough blocks to keep it busy.
  const double wave_utilisation = blocks / (std::ceil(blocks / slots) * slots);
  const double arithmetic = only_streams ? 0 : work.padded_flops / rate->second / wave_utilisation;
  const double memory = work.bytes / profile_.bytes_per_second / std::min(2 * blocks / slots, 1.0);
  const double seconds = work.kernels * profile_.launch_seconds + std::max(arithmetic, memory);
  return seconds > 0 && std::isfinite(seconds) ? std::optional(seconds) : std::nullopt;
}

std::optional<double> Roofline::seconds(const Work& work) const {
  const std::optional<double> plain = uncorrected_seconds(work);
  const auto errors = errors_.find(work.family);
  return plain && errors != errors_.end() ? *plain * errors->second.mean() : plain;
}

std::vector<std::size_t> Roofline::order(const std::vector<Work>& works) const {
  constexpr double band = 1.25;
  double least = HUGE_VAL;
  for (const Work& work : works) least = std::min(least, seconds(work).value_or(HUGE_VAL));
  std::vector<double> bands;
  bands.reserve(works.size());
  for (const Work& work : works) {
    const std::optional<double> predicted = seconds(work);
    bands.push_back(predicted ? std::floor(std::log(*predicted / least) / std::log(band)) : 0);
  }
  std::vector<std::size_t> indices(works.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::stable_sort(indices.begin(), indices.end(), [&](std::size_t a, std::size_t b) { return bands[a] < bands[b]; });
  return indices;
}

void Roofline::observe(const Work& work, double measured_seconds) {
  const std::optional<double> plain = uncorrected_seconds(work);
  if (!plain || measured_seconds <= 0) return;
  Errors& errors = errors_[work.family];
  errors.log_sum += std::log(measured_seconds) - std::log(*plain);
  ++errors.count;
}

std::map<std::string, double> Roofline::corrections() const {
  std::map<std::string, double> factors;
  for (const auto& [family, errors] : errors_) factors[family] = errors.mean();
  return factors;
}

}  // namespace samebit
