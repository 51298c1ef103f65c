#include "arena.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/error.hpp"
#include "ops/matmul_spec.hpp"

namespace samebit::bench {
namespace {

/// A kernel that asks the cache to drop its weights first leaves older ones there, so where memory sets the pace, the
/// weights must dwarf the cache.
std::size_t rotation_bytes(const Cell& cell) { return cell.m <= 256 ? 2'000'000'000 : 300'000'000; }

Compute compute_of(Format format) { return format == Format::tf32 ? Compute::tf32 : Compute::as_stored; }

}  // namespace

Arena::Arena(const Device& device, const std::vector<Cell>& cells)
    : device_(device),
      format_(cells.at(0).format),
      ours_(make_side(context().backend(), cells)),
      theirs_(device.name() == "cuda:0" ? ours_ : make_side(context_of(Device("cuda:0")).backend(), cells)),
      vendor_(theirs_->backend) {}

std::size_t Arena::workspace_bytes(const Cell& cell) {
  return cell.k_pieces > 1 ? sizeof(float) * cell.k_pieces * cell.m * cell.n : 0;
}

std::shared_ptr<Arena::Side> Arena::make_side(Backend& backend, const std::vector<Cell>& cells) const {
  std::size_t x_bytes = 0, weight_bytes = 0, bias_bytes = 0, out_bytes = 0, partial_bytes = 1;
  for (const Cell& cell : cells) {
    x_bytes = std::max(x_bytes, bytes(cell.m, cell.k));
    weight_bytes = std::max(weight_bytes, weight_stride(cell) * weight_copies(cell));
    bias_bytes = std::max(bias_bytes, bytes(1, cell.n));
    partial_bytes = std::max(partial_bytes, workspace_bytes(cell));
    out_bytes = std::max(out_bytes, bytes(cell.m, cell.n));
  }
  return std::make_shared<Side>(Side{backend, random_buffer(backend, x_bytes, 1),
                                     random_buffer(backend, weight_bytes, 2), random_buffer(backend, bias_bytes, 3),
                                     backend.allocate(out_bytes), backend.allocate(partial_bytes)});
}

MatmulProblem Arena::problem(const Cell& cell) const {
  const DType dtype = storage_of(format_);
  return problem_of(context(), {.m = cell.m,
                                .n = cell.n,
                                .k = cell.k,
                                .a = dtype,
                                .b = dtype,
                                .out = dtype,
                                .trans_a = cell.trans_a,
                                .trans_b = cell.trans_b,
                                .bias = cell.has_bias ? std::optional(dtype) : std::nullopt,
                                .compute = compute_of(format_),
                                .k_pieces = cell.k_pieces,
                                .constant_weights = cell.constant_weights});
}

std::size_t Arena::weight_stride(const Cell& cell) const { return round_up<std::size_t>(bytes(cell.n, cell.k), 256); }

int Arena::weight_copies(const Cell& cell) const {
  constexpr std::size_t most_copies = 4096;  // Bounds the graph for tiny weights, which then stay partly cached.
  return static_cast<int>(std::min(ceil_div(rotation_bytes(cell), weight_stride(cell)), most_copies));
}

// A block of a prime length is repeated, so that no two rows are alike.
Buffer Arena::random_buffer(Backend& backend, std::size_t size, std::uint32_t seed) const {
  constexpr std::int64_t block_elements = 2'000'003;
  std::vector<std::byte> block(bytes(1, block_elements));
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  for (std::int64_t i = 0; i < block_elements; ++i) store_element(block.data(), storage_of(format_), i, normal(random));

  Buffer buffer = backend.allocate(size);
  backend.upload(buffer.get(), block.data(), std::min(size, block.size()));
  for (std::size_t filled = block.size(); filled < size; filled *= 2) {
    backend.copy(buffer.get() + filled, buffer.get(), std::min(filled, size - filled));
  }
  return buffer;
}

void Arena::enqueue(const Cell& cell, const Contestant& contestant, int launches, Stream stream) {
  const Side& side = side_of(contestant);
  std::vector<Vendor::Operands> calls;
  for (int launch = 0; launch < launches; ++launch) {
    const std::byte* w = side.weights.get() + launch % weight_copies(cell) * weight_stride(cell);
    calls.push_back({side.x.get(), w, side.bias.get(), side.out.get()});
  }
  if (!contestant) return vendor_.enqueue(cell, calls, stream);

  const DType dtype = storage_of(format_);
  const auto matrix = [&](const void* data, std::int64_t rows, std::int64_t cols, bool is_transposed) {
    return is_transposed ? Tensor(data, dtype, {cols, rows}).transposed() : Tensor(data, dtype, {rows, cols});
  };
  const MatmulOptions options{
      .compute = compute_of(format_),
      .k_pieces = cell.k_pieces,
      .bias = cell.has_bias ? std::optional(Tensor(side.bias.get(), dtype, {cell.n})) : std::nullopt,
      .schedule = *contestant,
      .stream = stream,
      .workspace = {side.workspace.get(), workspace_bytes(cell)},
      .constant_weights = cell.constant_weights};
  for (const Vendor::Operands& call : calls) {
    matmul(device_, matrix(call.x, cell.m, cell.k, cell.trans_a), matrix(call.w, cell.k, cell.n, cell.trans_b),
           matrix(call.out, cell.m, cell.n, false), options);
  }
}

Stopwatch Arena::stopwatch(const Cell& cell, const Contestant& contestant, int launches) {
  return side_of(contestant).backend.stopwatch([=, this](Stream stream) {
    enqueue(cell, contestant, launches, stream);
  });
}

std::vector<std::byte> Arena::output(const Cell& cell, const Contestant& contestant, std::size_t most_bytes) {
  const Side& side = side_of(contestant);
  const std::size_t size = bytes(cell.m, cell.n);
  side.backend.fill(side.out.get(), std::byte{0xFF}, size);
  enqueue(cell, contestant, 1, side.backend.own_stream());
  std::vector<std::byte> result(std::min(size, most_bytes));
  const std::size_t head = result.size() / 2, tail = result.size() - head;
  side.backend.download(result.data(), side.out.get(), head);
  side.backend.download(result.data() + head, side.out.get() + size - tail, tail);
  return result;
}

std::string Arena::difference_from_reference(const Cell& cell) {
  const DType dtype = storage_of(format_);
  const auto fetched = [&](const Buffer& matrix, std::int64_t first, std::int64_t count) {
    std::vector<std::byte> elements(bytes(1, count));
    ours_->backend.download(elements.data(), matrix.get() + bytes(1, first), elements.size());
    return elements;
  };
  // Of a matrix that is stored with K along its rows, or else down its columns.
  const auto line_of = [&](const Buffer& matrix, std::int64_t line, std::int64_t lines, bool is_along_rows,
                           std::vector<std::byte>& held) {
    if (is_along_rows || held.empty())
      held = is_along_rows ? fetched(matrix, line * cell.k, cell.k) : fetched(matrix, 0, lines * cell.k);
    const std::int64_t step = is_along_rows ? 1 : lines;
    return MatrixView{
        .data = &held[is_along_rows ? 0 : bytes(1, line)], .dtype = dtype, .row_stride = step, .col_stride = step};
  };
  const auto spread = [](std::int64_t extent, int index, int count) { return (extent - 1) * index / (count - 1); };
  constexpr int x_rows = 6, w_rows = 50;
  MatmulCall dot{.m = 1, .n = 1, .k = cell.k, .out = {.dtype = dtype}, .arithmetic = problem(cell).arithmetic};
  std::vector<std::byte> x, w, bias = fetched(ours_->bias, 0, cell.n);
  for (int i = 0; i < x_rows; ++i) {
    const std::int64_t row = spread(cell.m, i, x_rows);
    dot.a = line_of(ours_->x, row, cell.m, !cell.trans_a, x);
    const std::vector<std::byte> out = fetched(ours_->out, row * cell.n, cell.n);
    for (int j = 0; j < w_rows; ++j) {
      const std::int64_t col = spread(cell.n, j, w_rows);
      dot.b = line_of(ours_->weights, col, cell.n, cell.trans_b, w);
      if (cell.has_bias) dot.bias = MatrixView{.data = &bias[bytes(1, col)], .dtype = dtype};
      const std::uint32_t expected = reference_element(dot, 0, 0, 0);
      if (std::memcmp(&out[bytes(1, col)], &expected, size_of(dtype)) != 0) {
        return fmt::format("[{},{}] is not what the reference of {} gives", row, col, name_of(dot.arithmetic.contract));
      }
    }
  }
  return {};
}

}  // namespace samebit::bench
