// Decoding over a paged cache on the CPU. Each step gives the bits that one prefill of the whole text gives that token.

#include <array>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <random>
#include <samebit/samebit.hpp>
#include <vector>

namespace {

using samebit::DType;
using samebit::Tensor;

constexpr std::int64_t prompt = 20, length = 60;
constexpr std::int64_t heads = 8, kv_heads = 2, head_size = 64;
constexpr std::int64_t pages = 10, page_size = 16;

/// Random values for each head of each token, as a model's projections would give.
class Tokens {
 public:
  Tokens(std::int64_t head_count, unsigned seed) : heads_(head_count), values_(length * heads_ * head_size) {
    std::mt19937 generator(seed);
    std::normal_distribution<float> normal;
    for (float& value : values_) value = normal(generator);
  }

  [[nodiscard]] Tensor from(std::int64_t first, std::int64_t count) {
    return {&values_[first * heads_ * head_size], DType::f32, {1, count, heads_, head_size}};
  }
  [[nodiscard]] bool has_bits_of(const Tokens& other) const {
    return std::memcmp(values_.data(), other.values_.data(), values_.size() * sizeof(float)) == 0;
  }

 private:
  std::int64_t heads_;
  std::vector<float> values_;
};

bool demonstrate() {
  const samebit::Device cpu("cpu");
  Tokens q(heads, 1), k(kv_heads, 2), v(kv_heads, 3), trained(heads, 4), sampled(heads, 5);
  samebit::AttentionOptions options;
  options.causal = true;

  // A trainer sees the whole text at once.
  samebit::attention(cpu, q.from(0, length), k.from(0, length), v.from(0, length), trained.from(0, length), options);

  // A sampler keeps keys and values in whichever pages are free.
  std::vector<float> k_pages(pages * page_size * kv_heads * head_size), v_pages(k_pages.size());
  const Tensor k_cache(k_pages.data(), DType::f32, {pages, page_size, kv_heads, head_size});
  const Tensor v_cache(v_pages.data(), DType::f32, {pages, page_size, kv_heads, head_size});
  const std::array<std::int32_t, 4> page_table{7, 2, 9, 4};
  std::int32_t cached = 0;
  options.sequences.page_table = Tensor(page_table.data(), DType::i32, {1, page_table.size()});
  options.sequences.kv_lens = Tensor(&cached, DType::i32, {1});

  while (cached < length) {
    const std::int64_t first = cached, count = first == 0 ? prompt : 1;
    cached += static_cast<std::int32_t>(count);  // The length counts the new tokens, for both calls.
    samebit::append_kv(cpu, k.from(first, count), v.from(first, count), k_cache, v_cache, options.sequences);
    samebit::attention(cpu, q.from(first, count), k_cache, v_cache, sampled.from(first, count), options);
  }

  const bool agree = sampled.has_bits_of(trained);
  std::cout << "a prompt of " << prompt << " tokens and " << length - prompt
            << " steps, beside one prefill: " << (agree ? "same bits" : "DIFFERENT") << '\n';
  return agree;
}

}  // namespace

int main() {
  try {
    return demonstrate() ? 0 : 1;
  } catch (const samebit::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
