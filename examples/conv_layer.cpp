// One training step of a convolution on the CPU. Channels-last memory is a matter of strides, and changes no bit.

#include <cstdint>
#include <cstring>
#include <iostream>
#include <random>
#include <samebit/samebit.hpp>
#include <vector>

namespace {

/// An f32 tensor that owns its memory.
struct Array {
  Array(std::int64_t n, std::int64_t c, std::int64_t h, std::int64_t w, bool channels_last)
      : values(n * c * h * w),
        tensor(values.data(), samebit::DType::f32, {n, c, h, w},
               {c * h * w, channels_last ? 1 : h * w, channels_last ? w * c : w, channels_last ? c : 1}) {}

  /// Visits the elements in the order of the axes, wherever they lie.
  template <class Visit>
  void for_each(const Visit& visit) {
    for (std::int64_t index = 0; index < std::ssize(values); ++index) {
      std::int64_t offset = 0;
      for (std::int64_t axis = 3, rest = index; axis >= 0; rest /= tensor.shape()[axis--])
        offset += rest % tensor.shape()[axis] * tensor.strides()[axis];
      visit(values[offset]);
    }
  }

  std::vector<float> values;
  samebit::Tensor tensor;
};

/// The result, and both gradients of half its squared norm.
std::vector<float> step(const samebit::Device& device, bool channels_last) {
  Array x(4, 16, 28, 28, channels_last), grad_x(4, 16, 28, 28, channels_last);
  Array weight(32, 16, 3, 3, channels_last), grad_weight(32, 16, 3, 3, channels_last);
  Array y(4, 32, 14, 14, channels_last);
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  for (Array* input : {&x, &weight}) input->for_each([&](float& value) { value = normal(generator); });

  samebit::ConvOptions options;
  options.stride = {2, 2};
  options.padding = {1, 1};
  samebit::conv2d(device, x.tensor, weight.tensor, y.tensor, options);
  samebit::conv2d_grad_input(device, y.tensor, weight.tensor, grad_x.tensor, options);
  samebit::conv2d_grad_weight(device, x.tensor, y.tensor, grad_weight.tensor, options);

  std::vector<float> results;
  for (Array* output : {&y, &grad_x, &grad_weight}) output->for_each([&](float value) { results.push_back(value); });
  return results;
}

}  // namespace

int main() {
  try {
    const samebit::Device cpu("cpu");
    const std::vector<float> first = step(cpu, false), last = step(cpu, true);
    const bool same = std::memcmp(first.data(), last.data(), first.size() * sizeof(float)) == 0;
    std::cout << "channels first and last: " << (same ? "same bits" : "DIFFERENT") << '\n';
    return same ? 0 : 1;
  } catch (const samebit::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
