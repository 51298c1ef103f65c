#include "compiler/ir/program.hpp"

#include <set>

#include "compiler/ir/layout.hpp"

namespace samebit::ir {
namespace {

class ReferenceCollector {
 public:
  explicit ReferenceCollector(const Kernel& kernel) : kernel_(kernel) {}

  void operator()(const Let& op) { add({op.value}); }
  void operator()(const Advance& op) { add({variable(op.variable)}); }
  void operator()(const For& op) { add({op.begin, op.end, op.step}); }
  void operator()(const If& op) { add({op.condition}); }
  void operator()(const SetRegister& op) {
    add(op.to, 1);
    add({op.value});
  }
  void operator()(const Load& op) {
    add(op.to, ceil_div(op.bytes, 4));
    std::visit([&](const auto& from) { add(from, op.bytes); }, op.from);
  }
  void operator()(const Store& op) {
    std::visit([&](const auto& to) { add(to, op.bytes); }, op.to);
    add(op.words);
  }
  void operator()(const LoadMatrices& op) {
    add(op.to, op.count);
    add(op.from, 16);
  }
  void operator()(const MoveMatrix& op) {
    const bool is_declared = static_cast<std::size_t>(op.matrix.array) < kernel_.registers.size() &&
                             static_cast<std::size_t>(op.shared.region) < kernel_.regions.size();
    const auto matrix = is_declared ? kernel_.registers[op.matrix.array].opaque : std::nullopt;
    add(op.matrix, matrix ? matrix->words() : 0);
    if (!matrix) return add(op.shared, 0);
    const int lines = op.transposed ? matrix->cols() : matrix->rows();
    const int line_bytes = (op.transposed ? matrix->rows() : matrix->cols()) * size_of(matrix->dtype());
    add(op.shared, (lines - 1) * kernel_.regions[op.shared.region].pitch() + line_bytes);
  }
  void operator()(const AsyncCopy& op) {
    add(op.to, op.bytes);
    add(op.from, op.bytes);
  }
  void operator()(const TensorCopy& op) {
    const bool is_declared = static_cast<std::size_t>(op.map) < kernel_.tensor_maps.size();
    add(op.coordinates);
    add(op.taps);
    add(op.shared, is_declared ? kernel_.tensor_maps[op.map].box_bytes() : 0);
    if (op.barrier) add(*op.barrier);
  }
  void operator()(const TensorPrefetch& op) { add(op.coordinates); }
  void operator()(const Multiply& op) {
    const MmaInstruction& instruction = *op.instruction;
    add(op.sum, op.rows * op.cols * sum_words(instruction));
    add_operand(op.a, instruction, op.rows * operand_words(instruction, instruction.a),
                instruction.m * instruction.warps);
    add_operand(op.b, instruction, op.cols * operand_words(instruction, instruction.b), instruction.n * op.cols);
  }
  void operator()(const MbarrierInit& op) { add(op.barrier); }
  void operator()(const MbarrierArrive& op) {
    add(op.barrier);
    if (op.cluster_rank) add({*op.cluster_rank});
  }
  void operator()(const MbarrierWait& op) {
    add(op.barrier);
    add({op.parity});
  }
  void operator()(const auto& /*op*/) {}

  References found;

 private:
  void add(const std::vector<Expr>& expressions) {
    found.expressions.insert(found.expressions.end(), expressions.begin(), expressions.end());
  }
  void add(const RegisterRef& ref, int words) {
    found.registers.push_back({&ref, words});
    add({ref.word});
  }
  void add(const SharedRef& ref, int bytes) {
    found.shared.push_back({&ref, bytes});
    add({ref.stage, ref.offset});
  }
  void add(const GlobalRef& ref, int bytes) {
    found.global.push_back({&ref, bytes});
    add(ref.coordinates);
    add(ref.ends);
    if (ref.condition) add({*ref.condition});
  }
  void add(const MbarrierRef& ref) {
    found.barriers.push_back(&ref);
    add({ref.stage});
  }
  void add_operand(const MmaOperand& operand, const MmaInstruction& instruction, int words, int lines) {
    const auto* shared = std::get_if<SharedOperand>(&operand);
    if (shared == nullptr) return add(std::get<RegisterRef>(operand), words);
    const int size = size_of(instruction.operands);
    const int rows = shared->transposed ? instruction.k : lines;
    const int last_byte = (shared->transposed ? lines : instruction.k) * size - 1;
    const int pitch = std::max(shared->swizzle_bytes, 1);
    add(shared->start, (rows - 1) / 8 * shared->group_stride + 7 * pitch + last_byte / pitch * shared->panel_stride +
                           last_byte % pitch + 1);
  }

  const Kernel& kernel_;
};

}  // namespace

const RegisterLayout& OpaqueMatrix::layout() const {
  if (is_sum()) return instruction->d;
  return kind == LayoutKind::operand_a ? instruction->a : instruction->b;
}

int Kernel::warps() const {
  int count = 0;
  for (const Role& role : roles) count = std::max(count, role.first_warp + role.warps);
  return count;
}

int Kernel::launch_registers(const Target& target) const {
  // A multiprocessor's four partitions each hold whole warps, and hand out registers eight to a thread.
  const int threads = round_up(std::max(warps(), 1) * std::max(blocks_per_multiprocessor, 1), 4) * warp_size;
  return std::min(target.max_registers_per_thread, target.registers_per_multiprocessor / threads / 8 * 8);
}

void for_each_op(const Block& block, const std::function<void(const Op&)>& visit) {
  for (const Op& op : block) {
    visit(op);
    if (const auto* loop = std::get_if<For>(&op.kind)) for_each_op(loop->body, visit);
    if (const auto* branch = std::get_if<If>(&op.kind)) {
      for_each_op(branch->body, visit);
      for_each_op(branch->otherwise, visit);
    }
  }
}

void for_each_op(const Kernel& kernel, const std::function<void(const Op&)>& visit) {
  for_each_op(kernel.prologue, visit);
  for (const Block& body : kernel.role_bodies) for_each_op(body, visit);
  for_each_op(kernel.epilogue, visit);
}

References references_of(const Op& op, const Kernel& kernel) {
  ReferenceCollector collector(kernel);
  std::visit(collector, op.kind);
  return std::move(collector.found);
}

std::optional<int> changing_tensor_of(const Op& op, const Kernel& kernel, const Interface& interface) {
  std::optional<int> found;
  const auto note = [&](int id) {
    if (static_cast<std::size_t>(id) < interface.tensors.size() && !interface.tensors[id].is_constant) found = id;
  };
  const auto visit = [&](const Op& each) {
    if (found) return;
    const References references = references_of(each, kernel);
    for (const auto& [ref, bytes] : references.global) note(ref->tensor);
    for (const Expr& expr : references.expressions) {
      for_each_node(expr, [&](const Node& node) {
        if (node.fn == Fn::load) note(node.value);
      });
    }
    if (const auto* copy = std::get_if<TensorCopy>(&each.kind)) note(kernel.tensor_maps.at(copy->map).tensor);
  };
  visit(op);
  if (const auto* loop = std::get_if<For>(&op.kind)) for_each_op(loop->body, visit);
  if (const auto* branch = std::get_if<If>(&op.kind)) {
    for_each_op(branch->body, visit);
    for_each_op(branch->otherwise, visit);
  }
  return found;
}

std::vector<int> registers_used(const Block& block, const Kernel& kernel) {
  std::set<int> arrays;
  for_each_op(block, [&](const Op& op) {
    const References references = references_of(op, kernel);
    for (const auto& [ref, words] : references.registers) arrays.insert(ref->array);
    for (const Expr& expr : references.expressions) {
      for_each_node(expr, [&](const Node& node) {
        if (node.fn == Fn::register_word) arrays.insert(node.value);
      });
    }
  });
  return {arrays.begin(), arrays.end()};
}

int operand_words(const MmaInstruction& instruction, const RegisterLayout& layout) {
  return extent_of(layout.elements) * size_of(instruction.operands) / 4;
}

int sum_words(const MmaInstruction& instruction) { return extent_of(instruction.d.elements); }

int count_tiles(const WorkMap& work, const std::int32_t* scalars) {
  std::int64_t total = 1;
  for (std::size_t axis = 0; axis < work.axes.size(); ++axis) {
    const std::int64_t count = ceil_div<std::int64_t>(evaluate(work.axes[axis].extent, scalars), work.span(axis));
    total = std::min<std::int64_t>(total * count, max_tiles + 1);
  }
  return static_cast<int>(total);
}

std::string identifier(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  // GLSL reserves `gl_`, and an underscore is about to follow.
  const bool is_reserved = name.starts_with("gl") && (name.size() == 2 || !is_letter(name[2]));
  std::string result = !name.empty() && is_letter(name[0]) && !is_reserved ? "" : "x";
  for (const char c : name) result += is_letter(c) || (c >= '0' && c <= '9') ? c : '_';
  return result;
}

std::string entry_name(const Program& program, std::size_t kernel) {
  return "samebit_" + identifier(program.kernels.at(kernel).name) + "_" + std::to_string(kernel);
}

std::array<int, max_tensor_rank> map_axes(const TensorMap& map, const GlobalTensor& tensor) {
  std::array<int, max_tensor_rank> axes{tensor.contiguous_axis, map.row_axis};
  for (int axis = static_cast<int>(tensor.extents.size()) - 1, next = 2; axis >= 0; --axis) {
    if (axis != axes[0] && axis != axes[1]) axes.at(next++) = axis;
  }
  return axes;
}

}  // namespace samebit::ir
