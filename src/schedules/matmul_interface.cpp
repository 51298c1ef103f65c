#include "schedules/matmul_interface.hpp"

#include <bit>

#include "compiler/ir/builder.hpp"
#include "schedules/dots_config.hpp"
#include "schedules/matmul.hpp"

namespace samebit {
namespace {

using ir::Expr;
using ir::GlobalTensor;
using ir::Use;

GlobalTensor matrices(std::string name, const OperandLayout& layout, Use use, std::vector<Expr> extents,
                      int reduction_axis) {
  const int along = layout.contiguous == Contiguous::along_row ? 2 : 1;
  return {std::move(name),
          layout.dtype,
          use,
          std::move(extents),
          layout.contiguous == Contiguous::neither ? -1 : along,
          layout.vector_bytes,
          reduction_axis};
}

GlobalTensor panels(const PackedFormat& format, const Expr& n, const Expr& k, bool by_slot) {
  const Expr slots = tiles_of(k, panel_depth) * format.slots();
  const std::vector<Expr> extents{tiles_of(n, panel_rows), by_slot ? slots : max(slots - (format.slots() - 1), 0),
                                  by_slot ? panel_rows : format.panel_words()};
  return {"b", DType::i32, Use::input, extents, 2, 16};
}

std::int32_t narrow(std::int64_t extent) { return static_cast<std::int32_t>(extent); }

TensorArgument argument_of(const MatrixView& view) {
  return {view.data, {view.batch_stride, view.row_stride, view.col_stride}};
}

}  // namespace

MatmulInterface::MatmulInterface(const MatmulProblem& problem, const MatmulConfig& config) {
  const auto extent = [&](const char* name, int least, int most = 0) {
    return declare(declared, ir::Scalar{name, ir::Type::i32, least, most != 0 ? most : static_cast<int>(max_extent)});
  };
  batch = extent("batch", 1);
  m = extent("m", 1, config.resident[0]);
  n = extent("n", 1);
  k = extent("k", config.has_loader() ? 1 : 0, config.resident[1]);
  a_batch = extent("a_batch", 1);
  b_batch = extent("b_batch", 1);
  alpha = declare(declared, ir::Scalar{"alpha", ir::Type::f32});
  beta = declare(declared, ir::Scalar{"beta", ir::Type::f32});

  pieces = 1;
  piece_length = k;
  if (problem.arithmetic.k_pieces > 1) {
    pieces = declare(declared, ir::Scalar{"pieces", ir::Type::i32, 2, problem.arithmetic.k_pieces});
    piece_length = (tiles_of(k, 32) + pieces - 1) / pieces * 32;
    declared.requirements.push_back({equal(pieces & (pieces - 1), 0), "k_pieces must be a power of two"});
    if (config.has_loader() || config.direct) {
      declared.requirements.push_back({equal(piece_length % config.k, 0), "a piece of K must be whole steps"});
    }
  }
  declared.flushes = flushes(problem.arithmetic.contract);
  if (!problem.arithmetic.int_dot) declared.reduction = {problem.arithmetic, k, pieces};
  if (problem.norm) eps = declare(declared, ir::Scalar{"eps", ir::Type::f32});

  a = declare(declared, matrices("a", problem.a, Use::input, {a_batch, m, k}, 2));
  b = declare(declared, problem.packed ? panels(packed_format_of(problem), n, k, config.direct)
                                       : matrices("b", problem.b, Use::input, {b_batch, k, n}, 1));
  declared.tensors.back().is_constant = config.eager;
  out = declare(declared, matrices("out", problem.out, Use::output, {batch, m, n}, -1));
  // A tensor without axes keeps the place of one that is absent.
  bias = declare(declared, problem.bias ? GlobalTensor{"bias", *problem.bias, Use::input, {n}} : GlobalTensor{"bias"});
  c = declare(declared, problem.c ? GlobalTensor{"c", *problem.c, Use::input, {batch, m, n}} : GlobalTensor{"c"});
  if (!config.split) {
    partials = declare(declared, GlobalTensor{"partials"});
  } else if (problem.arithmetic.int_dot) {
    const std::vector<Expr> extents{batch, tiles_of(k, panel_depth), m, quantised_panel_words};
    partials = declare(declared, GlobalTensor{"quantised", DType::i32, Use::scratch, extents, 3, 16});
  } else {
    partials = declare(declared, GlobalTensor{"partials", DType::f32, Use::scratch, {batch, m, n, pieces}, 2});
  }
  if (!problem.norm) return;
  const bool is_contiguous = problem.norm->contiguous == Contiguous::along_row;
  norm_weight = declare(
      declared,
      GlobalTensor{
          "norm_weight", problem.norm->dtype, Use::input, {k}, is_contiguous ? 0 : -1, problem.norm->vector_bytes});
}

Expr epilogue(const MatmulProblem& problem, const MatmulInterface& in, const Expr& sum, const MatmulPlace& at) {
  Expr value = sum * in.alpha;
  if (problem.bias) value = value + element_of(in.declared, in.bias, {at.n});
  if (problem.c) value = fma(in.beta, element_of(in.declared, in.c, {at.batch, at.m, at.n}), value);
  value = value + ir::real(0);
  return problem.out.dtype == DType::f32 ? canonical(value) : value;
}

Expr as_operand(const MatmulProblem& problem, const Expr& value, DType stored) {
  const Format own = format_of(problem.a.dtype);
  const Format operands = problem.arithmetic.operands == Format::f32 ? own : problem.arithmetic.operands;
  const Expr element = operands == own ? value : rounded(own, value);
  return operands == format_of(stored) ? element : rounded(operands, element);
}

double tile_count(const MatmulProblem& problem, int m, int n) {
  return static_cast<double>(problem.batch) *
         static_cast<double>(ceil_div<std::int64_t>(problem.m, m) * ceil_div<std::int64_t>(problem.n, n));
}

decltype(Arguments::scalars) scalars_of(const MatmulProblem& problem) {
  return {narrow(problem.batch),      narrow(problem.m), narrow(problem.n), narrow(problem.k), 1, 1, 0, 0,
          problem.arithmetic.k_pieces};
}

Arguments gpu_matmul_arguments(const MatmulCall& call, void* workspace) {
  const auto batch_of = [&](const MatrixView& view) { return view.batch_stride == 0 ? 1 : narrow(call.batch); };
  const std::int64_t plane = call.m * call.n;
  const std::int64_t piece = call.batch * plane;
  Arguments arguments{
      {narrow(call.batch), narrow(call.m), narrow(call.n), narrow(call.k), batch_of(call.a), batch_of(call.b),
       std::bit_cast<std::int32_t>(call.alpha), std::bit_cast<std::int32_t>(call.beta), call.arithmetic.k_pieces},
      {argument_of(call.a), argument_of(call.b), argument_of(call.out),
       call.bias ? TensorArgument{call.bias->data, {call.bias->col_stride}} : TensorArgument{},
       call.c ? argument_of(*call.c) : TensorArgument{}, TensorArgument{workspace, {plane, call.n, 1, piece}}}};
  if (call.packed) arguments.tensors[1].strides = {packed_format(*call.packed).words(1, call.k), panel_rows, 1};
  if (call.arithmetic.int_dot) {
    const std::int64_t panel = call.m * quantised_panel_words;
    arguments.tensors[5].strides = {ceil_div<std::int64_t>(call.k, panel_depth) * panel, panel, quantised_panel_words,
                                    1};
  }
  if (call.norm) {
    // It follows `pieces`, which only some problems declare.
    arguments.scalars[call.arithmetic.k_pieces > 1 ? 9 : 8] = std::bit_cast<std::int32_t>(call.norm->eps);
    arguments.tensors[6] = {call.norm->weight.data, {call.norm->weight.col_stride}};
  }
  return arguments;
}

}  // namespace samebit
