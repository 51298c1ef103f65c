#include "ops/matmul_arguments.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/error.hpp"
#include "contract/matmul.hpp"
#include "io/host_tensor.hpp"

namespace samebit {
namespace {

constexpr TensorChecks checks{"matmul"};

std::string shape_of(const Tensor& tensor) { return shape_text(tensor.shape()); }

void check_tensor(std::string_view name, const Tensor& tensor) {
  checks.sound(name, tensor);
  if (!is_real(tensor.dtype())) {
    fail(ErrorKind::bad_input, "matmul: {} is {}, and must be f32, f16 or bf16{}", name, name_of(tensor.dtype()),
         name == "b" ? "; int8 weights and their scales make a PackedWeight" : "");
  }
}

void check_matrix(std::string_view name, const Tensor& tensor) {
  if (tensor.rank() < 2) {
    fail(ErrorKind::bad_input, "matmul: {} is {} and needs two axes at least; give a vector an axis of extent 1", name,
         shape_of(tensor));
  }
  check_tensor(name, tensor);
}

void check_product(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (broadcast_extent(a, 0) != broadcast_extent(b, 1)) {
    fail(ErrorKind::bad_input,
         "matmul: a is {} and b is {}, so K is both {} and {}; they must be [..., M, K] and [..., K, N]{}", shape_of(a),
         shape_of(b), broadcast_extent(a, 0), broadcast_extent(b, 1),
         broadcast_extent(a, 0) == broadcast_extent(b, 0) ? " (transpose b?)" : "");
  }
  const int rank = std::max(a.rank(), b.rank());
  std::array<std::int64_t, Tensor::max_rank> product{};
  product[rank - 1] = broadcast_extent(b, 0);
  product[rank - 2] = broadcast_extent(a, 1);
  for (int from_last = 2; from_last < rank; ++from_last) {
    const std::int64_t in_a = broadcast_extent(a, from_last);
    const std::int64_t in_b = broadcast_extent(b, from_last);
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      fail(
          ErrorKind::bad_input,
          "matmul: a is {} and b is {}, whose leading axes do not broadcast: {} and {} must be equal, or one of them 1",
          shape_of(a), shape_of(b), in_a, in_b);
    }
    product[rank - 1 - from_last] = in_a == 1 ? in_b : in_a;
  }
  if (const Tensor::Dims expected = Tensor::Dims(product).first(rank); !std::ranges::equal(out.shape(), expected)) {
    fail(ErrorKind::bad_input, "matmul: out is {}, but {} times {} is {}", shape_of(out), shape_of(a), shape_of(b),
         shape_text(expected));
  }
}

void check_packed(const Tensor& a, const RightOperand& b) {
  if (broadcast_extent(a, 0) == b.shape()[0]) return;
  fail(ErrorKind::bad_input, "matmul: a is {} and the packed weights are [{}, {}]; they must be [..., M, K] and [N, K]",
       shape_of(a), b.shape()[1], b.shape()[0]);
}

void check_norm(const Tensor& weight, float eps, const Tensor& a) {
  check_tensor("norm_weight", weight);
  if (weight.rank() != 1 || weight.shape()[0] != broadcast_extent(a, 0)) {
    fail(ErrorKind::bad_input, "matmul: norm_weight is {} and must be [{}], one value for each column of a",
         shape_of(weight), broadcast_extent(a, 0));
  }
  if (std::isnan(eps) || eps < 0 || eps > 1e30F) {
    fail(ErrorKind::bad_input, "matmul: the norm's eps is {}; use a value from 0 to 1e30", eps);
  }
}

void check_bias(const Tensor& bias, const Tensor& out) {
  check_tensor("bias", bias);
  if (bias.rank() != 1 || bias.shape()[0] != broadcast_extent(out, 0)) {
    fail(ErrorKind::bad_input, "matmul: bias is {} and must be [{}], one value for each column; c takes other shapes",
         shape_of(bias), broadcast_extent(out, 0));
  }
}

void check_addend(const Tensor& c, const Tensor& out) {
  check_tensor("c", c);
  bool fits = c.rank() <= out.rank();
  for (int from_last = 0; from_last < c.rank(); ++from_last) {
    const std::int64_t extent = broadcast_extent(c, from_last);
    fits = fits && (extent == 1 || extent == broadcast_extent(out, from_last));
  }
  if (!fits)
    fail(ErrorKind::bad_input, "matmul: c is {}, which does not broadcast to out, {}", shape_of(c), shape_of(out));
}

}  // namespace

bool reads_c(const MatmulOptions& options) { return (bits_of(options.beta) << 1U) != 0; }

void check_matmul_shapes(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options) {
  check_matrix("a", a);
  b.packed ? check_packed(a, b) : check_matrix("b", b);
  check_matrix("out", out);
  check_product(a, b, out);
  if (options.int_dot && !b.packed) {
    fail(ErrorKind::bad_input, "matmul: int_dot needs packed weights, and b is {}; quantise it, or leave int_dot out",
         name_of(b.dtype()));
  }
  if (options.norm_weight) check_norm(*options.norm_weight, options.norm_eps, a);
  if (options.bias) check_bias(*options.bias, out);
  if (options.c) check_addend(*options.c, out);
  if (!options.c && reads_c(options)) {
    fail(ErrorKind::bad_input, "matmul: beta is {} and there is no c; give c, which may be the output itself",
         options.beta);
  }
}

void check_matmul_memory(const Tensor& a, const RightOperand& b, const Tensor& out, const MatmulOptions& options) {
  if (is_empty(out)) return;
  checks.aligned_workspace(options.workspace);
  checks.present("out", out, options.workspace);
  checks.writable("out", out);
  const ByteRange written = span_of(out);
  const auto check_input = [&](std::string_view name, const Tensor& input, std::string_view remedy) {
    checks.present(name, input, options.workspace);
    if (written.meets(span_of(input))) checks.no_overlap(overlap(out, input), "out", name, remedy);
  };
  constexpr std::string_view write_elsewhere = "write the result to other memory";
  check_input("a", a, write_elsewhere);
  check_input("b", b.memory(), write_elsewhere);
  if (options.norm_weight) check_input("norm_weight", *options.norm_weight, write_elsewhere);
  if (options.bias) check_input("bias", *options.bias, write_elsewhere);
  if (options.c && reads_c(options) && (options.c->dtype() != out.dtype() || !lies_in_place(*options.c, out))) {
    check_input("c", *options.c, "c must be apart from it, or have the same address, type and strides");
  }
}

}  // namespace samebit
