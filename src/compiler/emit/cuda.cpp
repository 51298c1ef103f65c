#include <map>

#include "compiler/emit/dialects.hpp"
#include "compiler/emit/printer.hpp"
#include "compiler/ir/parameters.hpp"
#include "cuda_leaves.hpp"

namespace samebit {
namespace ir {
namespace {

/// The operands of one inline-assembly statement, numbered as they are added.
class AsmOperands {
 public:
  std::string add(std::string_view constraint, const std::string& value) {
    std::string& section = constraint.starts_with('+') ? outputs : inputs;
    section += fmt::format("{}\"{}\"({})", section.empty() ? "" : ", ", constraint, value);
    return fmt::format("%{}", count_++);
  }

  std::string add_array(std::string_view constraint, std::string_view element, int words) {
    std::string names;
    for (int word = 0; word < words; ++word) {
      names += (word == 0 ? "" : ", ") + add(constraint, fmt::format(fmt::runtime(element), word));
    }
    return "{" + names + "}";
  }

  std::string outputs, inputs;

 private:
  int count_ = 0;
};

/// Written from the instruction table, since each width of wgmma takes its own list of registers.
std::string define_leaf(const Multiply& op) {
  const MmaInstruction& instruction = *op.instruction;
  const int cols = instruction.is_asynchronous() ? op.cols : 1;
  AsmOperands operands;
  std::string parameters = instruction.is_integer() ? "int* d" : "float* d";
  std::string transposes;
  const std::string sum =
      operands.add_array(instruction.is_integer() ? "+r" : "+f", "d[{}]", cols * sum_words(instruction));
  const auto add_operand = [&](const MmaOperand& operand, const std::string& name, const RegisterLayout& layout) {
    if (const auto* shared = std::get_if<SharedOperand>(&operand)) {
      parameters += ", Descriptor " + name;
      if (instruction.can_transpose_shared()) transposes += shared->transposed ? ", 1" : ", 0";
      return operands.add("l", name);
    }
    const bool is_real = size_of(instruction.operands) == 4;
    parameters += fmt::format(", const {}* {}", is_real ? "float" : "int", name);
    return operands.add_array("r", is_real ? "as_bits(" + name + "[{}])" : name + "[{}]",
                              operand_words(instruction, layout));
  };
  const std::string a = add_operand(op.a, "a", instruction.a);
  const std::string b = add_operand(op.b, "b", instruction.b);
  // wgmma adds to its sum in place, and scales neither operand.
  const std::string rest = instruction.is_asynchronous() ? (op.from_zero ? "0, 1, 1" : "1, 1, 1") + transposes : sum;
  return fmt::format("LEAF void {}({}) {{\n  asm{}(\"{} {}, {}, {}, {};\"\n      : {}\n      : {});\n}}\n",
                     leaf_name(op), parameters, instruction.is_asynchronous() ? " volatile" : "",
                     fmt::format(fmt::runtime(instruction.ptx), cols * instruction.n), sum, a, b, rest,
                     operands.outputs, operands.inputs);
}

class CudaKernel : public Printer {
 public:
  using Printer::Printer;

  std::string source(const std::string& entry, const Target& target) {
    print_parameters(entry + "_parameters");
    const int cluster = kernel_.work.cluster;
    const int blocks = kernel_.blocks_per_multiprocessor;
    line("extern \"C\" __global__ void __launch_bounds__({}{}){}", kernel_.warps() * warp_size,
         blocks > 0 ? fmt::format(", {}", blocks) : "",
         cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", cluster) : "");
    line("{0}(const __grid_constant__ {0}_parameters p) {{", entry);
    line("extern __shared__ __align__(1024) char shared[];");
    line("constexpr int launch_registers = {};", kernel_.launch_registers(target));
    line("const int lane = lane_index();");
    line("const int block_warp = warp_index();");
    print_body();
    line("}}");
    return output_;
  }

 private:
  [[nodiscard]] std::string element(int id, const std::vector<Expr>& coordinates) const override {
    const std::string name = "p." + tensor_name(id);
    const auto term = [&](int axis, const Expr& count) -> std::string {
      if (count.constant() == 0) return "";
      if (axis == interface_.tensors[id].contiguous_axis) return " + " + text(count);
      return fmt::format(" + {} * {}_strides[{}]", text(count), name, axis);
    };
    std::string bases, rest;
    for (int axis = 0; axis < static_cast<int>(coordinates.size()); ++axis) {
      const auto [start, others] = split_at_base(coordinates[axis]);
      bases += term(axis, start.value_or(0));
      rest += term(axis, others);
    }
    // A thread's accesses then keep a pointer each, and share the sum of what moves.
    return bases.empty() ? name + rest : fmt::format("{}{} + (0LL{})", name, bases, rest);
  }

  [[nodiscard]] std::string stage_of(const SharedRef& ref) const override {
    return "shared + " +
           text(ref.stage * kernel_.regions[ref.region].stage_bytes() + kernel_.region_offsets[ref.region]);
  }

  [[nodiscard]] std::string barrier(const MbarrierRef& ref) const override {
    return "shared + " + text(ref.stage * 8 + kernel_.barrier_offsets[ref.barrier]);
  }

  void print_parameters(const std::string& name) {
    line("");
    line("struct {} {{", name);
    for (std::size_t id = 0; id < kernel_.tensor_maps.size(); ++id) line("TensorMap map_{};", id);
    for (std::size_t id = 0; id < interface_.tensors.size(); ++id) {
      const GlobalTensor& tensor = interface_.tensors[id];
      line("{}{}* {};", tensor.use == Use::input ? "const " : "",
           tensor.dtype == DType::f32 ? "float" : (tensor.dtype == DType::i32 ? "int" : "unsigned short"),
           tensor_name(id));
      if (!tensor.extents.empty()) line("long long {}_strides[{}];", tensor_name(id), tensor.extents.size());
    }
    for (std::size_t id = 0; id < interface_.scalars.size(); ++id) {
      line("{} {};", interface_.scalars[id].type == Type::f32 ? "float" : "int", scalar_name(id));
    }
    line("}};");
    line("static_assert(sizeof({}) == {});", name, ParameterLayout(interface_, kernel_).bytes);
    line("");
  }
};

}  // namespace
}  // namespace ir

std::string emit_cuda(const Verified& verified) {
  const ir::Program& program = verified.program();
  std::map<std::string, std::string> leaves;
  std::string kernels;
  for (std::size_t index = 0; index < program.kernels.size(); ++index) {
    ir::for_each_op(program.kernels[index], [&](const ir::Op& op) {
      const auto* multiply = std::get_if<ir::Multiply>(&op.kind);
      if (multiply != nullptr && multiply->instruction->unit != MmaUnit::thread)
        leaves[leaf_name(*multiply)] = ir::define_leaf(*multiply);
    });
    kernels += ir::CudaKernel(program.interface, program.kernels[index], {.settles = true})
                   .source(entry_name(program, index), verified.target());
  }
  std::string source = fmt::format("// Generated by samebit for {}.\n\n#define FLUSHES {:d}\n\n{}",
                                   verified.target().name, program.interface.flushes, cuda_leaves);
  for (const auto& [name, definition] : leaves) source += "\n" + definition;
  return source + kernels;
}

}  // namespace samebit
