#include "contract/int_dot_sum.hpp"

#include "contract/int_dot.hpp"

namespace samebit {

QuantizedRow::QuantizedRow(std::span<const float> row) {
  for (std::size_t first = 0; first < row.size(); first += block_depth) {
    const std::span<const float> block = row.subspan(first, block_depth);
    std::int32_t top = 0;
    for (const float value : block) top = std::max(top, scalar::magnitude_of(value).value);
    const scalar::Real step = scalar::activation_step(top);
    steps.push_back(step.value);
    for (const float value : block) {
      codes.push_back(static_cast<std::int8_t>(scalar::activation_code(value, step).value));
    }
  }
}

float integer_dot(const QuantizedRow& a, const WeightRow& w) {
  const Reals reals{.flushing = true};
  const auto block_value = [&](std::int64_t first) {
    float value = 0;
    int code_sum = 0;
    for (std::int64_t start = first; start < first + block_depth; start += w.group) {
      int dot = 0;
      for (std::int64_t k = start; k < start + w.group; ++k) {
        dot += w.codes[k] * a.codes[k];
        code_sum += a.codes[k];
      }
      const float scale = w.scales[start / w.group];
      value = start == first ? reals.multiply(scale, static_cast<float>(dot))
                             : reals.fma(scale, static_cast<float>(dot), value);
    }
    return w.offsets.empty() ? value : reals.fma(w.offsets[first / w.group], static_cast<float>(code_sum), value);
  };

  const std::int64_t k = std::ssize(a.codes);
  float total = 0;
  for (std::int64_t panel = 0; panel < k; panel += panel_depth) {
    float sum = 0;
    for (std::int64_t first = panel; first < std::min(panel + panel_depth, k); first += block_depth) {
      sum = reals.fma(block_value(first), a.steps[first / block_depth], sum);
    }
    total = reals.add(total, sum);
  }
  return total;
}

}  // namespace samebit
