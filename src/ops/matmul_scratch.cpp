#include "ops/matmul_scratch.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "base/error.hpp"

namespace samebit {
namespace {

/// Inputs repeat after this many elements. It is prime, so rows do not repeat sooner.
constexpr std::size_t pattern_length = 65521;

/// The deadline is looked at after each copy of about this size.
constexpr std::size_t fill_step_bytes = std::size_t{8} << 20;

using Shape = ScratchMatrix::Shape;

Shape shape_of_a(const MatmulProblem& problem) { return {problem.batch, problem.m, problem.k, problem.a}; }
Shape shape_of_b(const MatmulProblem& problem) {
  if (!problem.packed) return {problem.batch, problem.k, problem.n, problem.b};
  return {1, 1, packed_format_of(problem).words(problem.n, problem.k), {DType::i32}};
}
Shape shape_of_norm_weight(const MatmulProblem& problem) { return {1, 1, problem.k, *problem.norm}; }
Shape shape_of_out(const MatmulProblem& problem) { return {problem.batch, problem.m, problem.n, problem.out}; }
Shape shape_of_bias(const MatmulProblem& problem, DType dtype) { return {1, 1, problem.n, {dtype}}; }
Shape shape_of_c(const MatmulProblem& problem, DType dtype) { return {problem.batch, problem.m, problem.n, {dtype}}; }

int element_step(const OperandLayout& layout) { return layout.contiguous == Contiguous::neither ? 2 : 1; }

MatrixView strides_of(const Shape& shape) {
  const std::int64_t step = element_step(shape.layout);
  const MatrixView by_rows{nullptr, shape.layout.dtype, shape.rows * shape.cols * step, shape.cols * step, step};
  if (shape.layout.contiguous != Contiguous::along_column) return by_rows;
  return {nullptr, by_rows.dtype, by_rows.batch_stride, 1, shape.rows};
}

int copies_of_weights(const Backend& backend, const MatmulProblem& problem, MatmulScratch::Weights weights) {
  return weights == MatmulScratch::Weights::cold ? copies_to_stay_cold(backend, shape_of_b(problem).bytes()) : 1;
}

/// Any sign and significand, and a magnitude from 1/16 to 1.
float ordinary(std::uint32_t random_bits) { return float_of((random_bits & 0x81FFFFFFU) + bits_of(0.0625F)); }

/// An ordinary value that depends on nothing but its arguments.
float ordinary_at(unsigned seed, std::int64_t row, std::int64_t col) {
  std::uint64_t bits = seed;
  for (const std::int64_t part : {row, col, row}) {
    bits = (bits + static_cast<std::uint64_t>(part) + 1) * 0x9E3779B97F4A7C15U;
    bits ^= bits >> 32;
  }
  return ordinary(static_cast<std::uint32_t>(bits));
}

}  // namespace

int copies_to_stay_cold(const Backend& backend, double bytes) {
  constexpr double caches = 4;
  constexpr double max_rotated_bytes = 512 << 20;
  constexpr double max_copies = 1024;
  const double wanted = std::min(caches * static_cast<double>(backend.info().cache_bytes), max_rotated_bytes);
  return static_cast<int>(std::clamp(std::ceil(wanted / std::max(bytes, 1.0)), 1.0, max_copies));
}

void require_within_scratch_limit(std::string_view op, double bytes, std::string_view remedy) {
  constexpr double limit = MatmulScratch::max_bytes, gibibyte = 1 << 30;
  if (bytes <= limit) return;
  fail(ErrorKind::unsupported, "{}: a private copy of the tensors takes {:.1f} GiB, and the limit is {} GiB; {}", op,
       bytes / gibibyte, limit / gibibyte, remedy);
}

double Shape::bytes() const {
  return static_cast<double>(batch) * static_cast<double>(rows * cols) * element_step(layout) * size_of(layout.dtype);
}

double Shape::allocated_bytes(int copies) const { return copies * (bytes() + guard_bytes) + 3 * guard_bytes; }

ScratchMatrix::ScratchMatrix(Backend& backend, const Shape& shape, int copies)
    : backend_(backend),
      shape_(shape),
      view_(strides_of(shape)),
      // An offset makes the address as poorly aligned as the layout says.
      first_byte_(guard_bytes + shape.layout.vector_bytes % 16),
      copy_bytes_(round_up(static_cast<std::size_t>(shape.bytes()), guard_bytes)),
      bytes_(first_byte_ + copies * copy_bytes_ + guard_bytes),
      buffer_(shape.layout.on_host ? backend.allocate_on_host(bytes_) : backend.allocate(bytes_)) {}

MatrixView ScratchMatrix::view(int copy) const {
  MatrixView view = view_;
  view.data = buffer_.get() + first_byte_ + copy * copy_bytes_;
  return view;
}

std::int64_t ScratchMatrix::index_of(std::int64_t batch, std::int64_t row, std::int64_t col) const {
  return static_cast<std::int64_t>(first_byte_) / size_of(view_.dtype) + view_.offset(batch, row, col);
}

float ScratchMatrix::value(std::int64_t batch, std::int64_t row, std::int64_t col) const {
  const std::int64_t index = index_of(batch, row, col);
  const auto planted = planted_.find(index);
  return planted == planted_.end() ? pattern_[index % std::ssize(pattern_)] : planted->second;
}

void ScratchMatrix::assign(const std::function<float(std::int64_t row, std::int64_t col)>& value) {
  const DType dtype = view_.dtype;
  pattern_.resize(bytes_ / size_of(dtype));
  std::vector<std::byte> contents(bytes_, poison);
  for (std::int64_t row = 0; row < shape_.rows; ++row) {
    for (std::int64_t col = 0; col < shape_.cols; ++col) {
      const std::int64_t index = index_of(0, row, col);
      pattern_[index] = round_to(format_of(dtype), value(row, col));
      store_element(contents.data(), dtype, index, pattern_[index]);
    }
  }
  backend_.upload(buffer_.get(), contents.data(), bytes_);
}

void ScratchMatrix::plant(std::int64_t row, std::int64_t col, float value, std::int64_t count) {
  const int size = size_of(view_.dtype);
  const std::int64_t run = view_.col_stride == 1 ? count : 1;
  std::vector<std::byte> elements(run * size);
  for (std::int64_t i = 0; i < run; ++i) store_element(elements.data(), view_.dtype, i, value);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = index_of(0, row, col + i);
    if (i % run == 0) backend_.upload(buffer_.get() + index * size, elements.data(), elements.size());
    planted_[index] = value;
  }
}

bool ScratchMatrix::randomise(unsigned seed, const Deadline& deadline) {
  const DType dtype = view_.dtype;
  pattern_.resize(std::min(pattern_length, bytes_ / size_of(dtype)));
  std::vector<std::byte> block(pattern_.size() * size_of(dtype));
  std::mt19937 random(seed);
  for (std::size_t i = 0; i < pattern_.size(); ++i) {
    pattern_[i] = round_to(format_of(dtype), ordinary(static_cast<std::uint32_t>(random())));
    store_element(block.data(), dtype, static_cast<std::int64_t>(i), pattern_[i]);
  }
  backend_.upload(buffer_.get(), block.data(), block.size());
  const std::size_t longest_copy = round_up(fill_step_bytes, block.size());
  for (std::size_t filled = block.size(); filled < bytes_;) {
    if (deadline.passed()) return false;
    const std::size_t bytes = std::min({filled, longest_copy, bytes_ - filled});
    backend_.copy(buffer_.get() + filled, buffer_.get(), bytes);
    filled += bytes;
  }
  return true;
}

double MatmulScratch::bytes_for(const Backend& backend, const MatmulKernels& kernels, const MatmulProblem& problem,
                                const std::string& schedule, Weights weights) {
  return shape_of_a(problem).allocated_bytes() +
         shape_of_b(problem).allocated_bytes(copies_of_weights(backend, problem, weights)) +
         shape_of_out(problem).allocated_bytes() +
         (problem.bias ? shape_of_bias(problem, *problem.bias).allocated_bytes() : 0) +
         (problem.c ? shape_of_c(problem, *problem.c).allocated_bytes() : 0) +
         (problem.norm ? shape_of_norm_weight(problem).allocated_bytes() : 0) +
         static_cast<double>(kernels.workspace_bytes(problem, schedule)) + 2 * guard_bytes;
}

void MatmulScratch::require_within_limit(const Backend& backend, const MatmulKernels& kernels,
                                         const MatmulProblem& problem, std::span<const std::string> schedules) {
  for (const std::string& schedule : schedules) {
    if (const double bytes = bytes_for(backend, kernels, problem, schedule, Weights::warm); bytes > max_bytes) {
      fail(ErrorKind::unsupported,
           "a private copy of this matmul's tensors takes {:.1f} GiB, and the limit is {} GiB; use a smaller batch, M "
           "or N",
           bytes / (1 << 30), max_bytes / (1 << 30));
    }
  }
}

MatmulScratch::MatmulScratch(Backend& backend, const MatmulKernels& kernels, const MatmulProblem& problem,
                             std::span<const std::string> schedules, Weights weights)
    : backend_(backend),
      kernels_(kernels),
      problem_(problem),
      weight_copies_(copies_of_weights(backend, problem, weights)),
      a_(backend, shape_of_a(problem)),
      b_(backend, shape_of_b(problem), weight_copies_),
      out_(backend, shape_of_out(problem)),
      workspace_(backend, kernels.largest_workspace(problem, schedules)),
      call_{.batch = problem.batch,
            .m = problem.m,
            .n = problem.n,
            .k = problem.k,
            .a = a_.view(),
            .b = view_of_b(0),
            .out = out_.view(),
            .alpha = 0.75F,
            .arithmetic = problem.arithmetic,
            .packed = problem.packed} {
  if (problem.norm) {
    const MatrixView weight = norm_weight_.emplace(backend, shape_of_norm_weight(problem)).view();
    call_.norm = {{.data = weight.data, .dtype = weight.dtype, .col_stride = weight.col_stride}, 1e-5F};
  }
  if (problem.bias) {
    const MatrixView bias = bias_.emplace(backend, shape_of_bias(problem, *problem.bias)).view();
    call_.bias = MatrixView{.data = bias.data, .dtype = bias.dtype, .col_stride = 1};
  }
  if (problem.c) {
    call_.c = c_.emplace(backend, shape_of_c(problem, *problem.c)).view();
    call_.beta = -1.25F;
  }
}

MatrixView MatmulScratch::view_of_b(int copy) const {
  return problem_.packed ? MatrixView{b_.view(copy).data, problem_.a.dtype} : b_.view(copy);
}

void MatmulScratch::fill_addends(float scale) {
  if (bias_) bias_->assign([&](std::int64_t row, std::int64_t col) { return scale * ordinary_at(3, row, col); });
  if (c_) c_->assign([&](std::int64_t row, std::int64_t col) { return scale * ordinary_at(4, row, col); });
}

bool MatmulScratch::fill_packed(PackedPattern::Kind kind, const Deadline& deadline) {
  auto* first = static_cast<std::byte*>(b_.view().data);
  if (!packed_.emplace(*call_.packed, call_.n, call_.k, kind).upload(backend_, first, deadline)) return false;
  const auto bytes = static_cast<std::size_t>(shape_of_b(problem_).bytes());
  for (int copy = 1; copy < weight_copies_ && bytes > 0; ++copy) {
    if (deadline.passed()) return false;
    backend_.copy(b_.view(copy).data, first, bytes);
  }
  return true;
}

void MatmulScratch::fill_tiny() {
  const IeeeEnvironment environment;
  const std::array formats{format_of(call_.a.dtype), format_of(call_.b.dtype), format_of(call_.out.dtype),
                           call_.arithmetic.operands};
  // Half of the narrowest type's least normal value.
  const float tiny = std::ldexp(1.0F, std::ranges::count(formats, Format::f16) > 0 ? -15 : -127);
  if (call_.packed) {
    // A block has one scale, so whole rows are tiny. The integer dot takes a block below 2^-100 as zeros.
    const float small = call_.arithmetic.int_dot ? std::max(tiny, 0x1p-99F) : tiny;
    a_.assign([&](std::int64_t row, std::int64_t k) { return ordinary_at(1, row, k) * (row % 2 == 0 ? small : 1); });
    fill_packed(PackedPattern::Kind::tiny);
  } else {
    a_.assign([&](std::int64_t row, std::int64_t k) { return ordinary_at(1, row, k) * (k % 2 == 0 ? tiny : 1); });
    b_.assign([&](std::int64_t k, std::int64_t col) { return ordinary_at(2, k, col) * (k % 2 == 0 ? 1 : tiny); });
  }
  if (norm_weight_) norm_weight_->assign([&](std::int64_t row, std::int64_t k) { return ordinary_at(5, row, k); });
  fill_addends(tiny);
}

void MatmulScratch::fill_cancelling() {
  const IeeeEnvironment environment;
  // Large enough for the errors to show in an f16 output.
  constexpr float scale = 64;
  const std::int64_t half =
      call_.packed ? PackedPattern::half(*call_.packed, call_.k) : std::max<std::int64_t>(call_.k / 2, 1);
  a_.assign([&](std::int64_t row, std::int64_t k) {
    // Products of 16-bit values of like size would add up exactly.
    const int spread = static_cast<int>(k % half % 12);
    return k < 2 * half ? std::ldexp(scale * ordinary_at(1, row, k % half), -spread) : 0;
  });
  if (call_.packed) {
    fill_packed(PackedPattern::Kind::cancelling);
  } else {
    b_.assign(
        [&](std::int64_t k, std::int64_t col) { return (k < half ? scale : -scale) * ordinary_at(2, k % half, col); });
  }
  if (norm_weight_) {
    norm_weight_->assign([&](std::int64_t row, std::int64_t k) { return 16 * ordinary_at(5, row, k % half); });
  }
  fill_addends(0x1p-12F);
}

bool MatmulScratch::randomise(const Deadline& deadline) {
  const bool filled =
      a_.randomise(1, deadline) &&
      (call_.packed ? fill_packed(PackedPattern::Kind::ordinary, deadline) : b_.randomise(2, deadline)) &&
      (!norm_weight_ || norm_weight_->randomise(5, deadline)) && (!bias_ || bias_->randomise(3, deadline)) &&
      (!c_ || c_->randomise(4, deadline));
  if (filled) plant_cancelling_terms();
  return filled;
}

// They are few, and never at an edge, because in other rows their large terms drown out the rest.
std::vector<std::int64_t> MatmulScratch::sensitive_columns() const {
  if (call_.packed) return PackedPattern::sensitive_rows(*call_.packed, call_.n, call_.k);
  std::vector<std::int64_t> columns(call_.k < 3 ? 0 : std::min<std::int64_t>(call_.n / 8, 32));
  const std::int64_t count = std::ssize(columns);
  for (std::int64_t i = 0; i < count; ++i) columns[i] = (2 * i + 1) * call_.n / (2 * count);
  return columns;
}

// Random sums taken in two orders differ in f32's last bits at most, which rounding to 16 bits hides. Between a huge
// first term and its negative at the end, every step rounds coarsely enough to show.
void MatmulScratch::plant_cancelling_terms() {
  constexpr float huge = 1 << 15;  // The largest power of two in f16.
  const std::vector<std::int64_t> columns = sensitive_columns();
  if (columns.empty()) return;
  // Packed weights come with theirs, which are whole blocks.
  const std::int64_t width = call_.packed ? block_format(*call_.packed).weights : 1;
  for (const std::int64_t k : {std::int64_t{0}, call_.k - width}) {
    for (const std::int64_t row : {std::int64_t{0}, call_.m / 2, call_.m - 1}) a_.plant(row, k, 1, width);
    if (norm_weight_) norm_weight_->plant(0, k, 1, width);
    if (call_.packed) continue;
    for (const std::int64_t col : columns) b_.plant(k, col, k == 0 ? huge : -huge);
  }
}

void MatmulScratch::run(const MatmulKernel& kernel) {
  backend_.fill(out_.memory().data(), poison, out_.memory().size());
  workspace_.poison_all();
  kernel(call_, workspace_.data(), backend_.own_stream());
  backend_.synchronize(backend_.own_stream());
}

Stopwatch MatmulScratch::stopwatch(MatmulKernel kernel, int launches) {
  return backend_.stopwatch([this, kernel = std::move(kernel), launches](Stream stream) {
    MatmulCall call = call_;
    for (int launch = 0; launch < launches; ++launch) {
      next_copy_ = (next_copy_ + 1) % weight_copies_;
      call.b = view_of_b(next_copy_);
      kernel(call, workspace_.data(), stream);
    }
  });
}

}  // namespace samebit
