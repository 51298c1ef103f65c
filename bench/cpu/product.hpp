#pragma once

#include <algorithm>
#include <random>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/matmul.hpp"
#include "base/error.hpp"
#include "contract/packed_panels.hpp"
#include "device/backend.hpp"

namespace samebit {

/// Far more than the last-level cache, which may keep a part of anything that is only a little larger.
inline std::size_t rotation_bytes(const Backend& backend) {
  return std::max<std::size_t>(2 * backend.info().cache_bytes, 512 << 20);
}

struct Shape {
  int m, n, k;
  bool trans_b;  ///< B is stored as [N, K], as a model's weights are.
};

/// Random operands, with enough copies of B that each call finds its weights outside the caches.
class Product {
 public:
  Product(Backend& backend, Shape shape, DType dtype, Arithmetic arithmetic, std::optional<WeightFormat> packed = {})
      : shape_(shape),
        b_bytes_(packed ? 4 * packed_format(*packed).words(shape.n, shape.k)
                        : std::int64_t{shape.n} * shape.k * size_of(dtype)),
        copies_(rotation_bytes(backend) / b_bytes_ + 2),
        a_(backend.allocate(std::size_t{4} * shape.m * shape.k)),
        b_(backend.allocate(b_bytes_ * copies_)),
        out_(backend.allocate(std::size_t{4} * shape.m * shape.n)),
        call_{.m = shape.m,
              .n = shape.n,
              .k = shape.k,
              .a = {a_.get(), dtype, 0, shape.k, 1},
              .b = {b_.get(), dtype, 0, shape.trans_b ? 1 : shape.n, shape.trans_b ? shape.k : 1},
              .out = {out_.get(), DType::f32, 0, shape.n, 1},
              .arithmetic = arithmetic,
              .packed = packed},
        schedule_(default_cpu_matmul_schedule(problem_of(call_))) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (int i = 0; i < shape.m * shape.k; ++i) store_element(a_.get(), dtype, i, normal(random));
    if (packed) {
      call_.b = {b_.get(), dtype};
      backend.copy(b_.get(), random_panels(*packed, shape.n, shape.k, 1).data(), b_bytes_);
    } else {
      for (int i = 0; i < shape.n * shape.k; ++i) store_element(b_.get(), dtype, i, normal(random));
    }
    for (std::size_t copy = 1; copy < copies_; ++copy) backend.copy(b_.get() + copy * b_bytes_, b_.get(), b_bytes_);
  }

  void run_ours() {
    call_.b.data = next_b();
    cpu::matmul_on(machine_, call_, schedule_);
  }

  void set_threads(int threads) { machine_.threads = threads; }

  /// A rate counts only for the right bits.
  void check_ours() {
    run_ours();
    check_outputs(schedule_, [](float actual, std::uint32_t bits) { return bits_of(actual) == bits; });
  }

  [[nodiscard]] Shape shape() const { return shape_; }
  [[nodiscard]] DType dtype() const { return call_.a.dtype; }
  [[nodiscard]] const std::string& schedule() const { return schedule_; }
  [[nodiscard]] double weight_bytes() const { return static_cast<double>(b_bytes_); }
  [[nodiscard]] double gflops(double seconds) const { return 2e-9 * shape_.m * shape_.n * shape_.k / seconds; }

 protected:
  void check_outputs(std::string_view author, bool (*agrees)(float actual, std::uint32_t reference_bits)) {
    for (std::int64_t i = 0; i < 64; ++i) {
      const std::int64_t row = i * (call_.m - 1) / 63;
      const std::int64_t col = i * (call_.n - 1) / 63;
      if (!agrees(load_element(out_.get(), DType::f32, row * call_.n + col), reference_element(call_, 0, row, col))) {
        fail(ErrorKind::internal, "{} differs from the reference at ({}, {})", author, row, col);
      }
    }
    // The next check must not pass on these values.
    std::fill_n(out_.get(), sizeof(float) * call_.m * call_.n, std::byte{0xFF});
  }

  void* next_b() { return b_.get() + ++calls_ % copies_ * b_bytes_; }

  Shape shape_;
  std::size_t b_bytes_, copies_, calls_ = 0;
  Buffer a_, b_, out_;
  MatmulCall call_;
  std::string schedule_;
  cpu::Machine machine_ = cpu::this_machine();
};

}  // namespace samebit
