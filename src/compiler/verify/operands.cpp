#include <algorithm>

#include "compiler/verify/checks.hpp"

namespace samebit::ir {
namespace {

constexpr int max_box_extent = 256;

bool is_swizzle(int bytes) { return bytes == 32 || bytes == 64 || bytes == 128; }

class OperandCheck {
 public:
  OperandCheck(const Interface& interface, const Kernel& kernel, const Target& target, Findings& findings)
      : interface_(interface), kernel_(kernel), target_(target), findings_(findings) {}

  void check(const Region& region) {
    const int span = region.swizzle_bytes;
    if (span == 0) return;
    if (!is_swizzle(span) || region.row_bytes() % span != 0 || region.rows % 8 != 0 || region.padding_bytes != 0) {
      findings_.add(Fault::illegal_swizzle, region.name,
                    "a swizzle spans 32, 64 or 128 bytes, divides unpadded rows, and takes them eight at a time");
    }
  }

  void operator()(const Load& op) {
    check_width(op.bytes, op.from);
    if (op.bytes == 2 && kernel_.registers[op.to.array].type == Type::f32) {
      findings_.add(Fault::operand_mismatch, kernel_.registers[op.to.array].name, "two bytes are no f32");
    }
  }

  void operator()(const Store& op) {
    check_width(op.bytes, op.to);
    if (static_cast<int>(op.words.size()) != ceil_div(op.bytes, 4)) {
      findings_.add(Fault::operand_mismatch, kernel_.name, "a store of {} bytes has {} words", op.bytes,
                    op.words.size());
    }
    if (const auto* global = std::get_if<GlobalRef>(&op.to)) check_writable(interface_.tensors[global->tensor]);
  }

  void operator()(const AsyncCopy& op) {
    check_width(op.bytes, op.from);
    if (op.bytes < 4)
      findings_.add(Fault::operand_mismatch, kernel_.regions[op.to.region].name, "cp.async moves 4 bytes or more");
  }

  void operator()(const LoadMatrices& op) {
    if (op.count != 1 && op.count != 2 && op.count != 4) {
      findings_.add(Fault::operand_mismatch, kernel_.registers[op.to.array].name, "ldmatrix loads 1, 2 or 4 matrices");
    }
  }

  void operator()(const TensorPrefetch& op) {
    const TensorMap& map = kernel_.tensor_maps[op.map];
    if (map.walk && !op.coordinates.empty())
      findings_.add(Fault::operand_mismatch, interface_.tensors[map.tensor].name, "TMA prefetches no walk");
  }

  void operator()(const TensorCopy& op) {
    const TensorMap& map = kernel_.tensor_maps[op.map];
    const GlobalTensor& tensor = interface_.tensors[map.tensor];
    const Region& region = kernel_.regions[op.shared.region];
    const int row_bytes = map.cols * size_of(map.format);
    if (!op.barrier) check_writable(tensor);
    if (tensor.contiguous_axis < 0 || tensor.vector_bytes < 16) {
      findings_.add(Fault::misaligned, tensor.name, "TMA needs a contiguous axis and 16-byte alignment");
    }
    if (storage_of(map.format) != tensor.dtype || region.dtype != tensor.dtype || row_bytes % 16 != 0 ||
        std::max({map.rows, map.cols, map.layers}) > max_box_extent || std::min({map.rows, map.cols, map.layers}) < 1 ||
        (map.layers > 1 && tensor.extents.size() < 3) || map.row_axis == tensor.contiguous_axis ||
        static_cast<std::size_t>(map.row_axis) >= tensor.extents.size()) {
      findings_.add(Fault::operand_mismatch, region.name, "TMA cannot move a box of {} x {} of {}", map.rows, map.cols,
                    tensor.name);
    }
    const bool can_walk = map.walk && map.walk->is_within_limits() && op.barrier && map.layers == 1 &&
                          tensor.extents.size() == 4 && tensor.contiguous_axis == 1 && map.row_axis == 3;
    if (map.walk.has_value() != can_walk || op.taps.size() != (can_walk ? 2 : 0)) {
      findings_.add(Fault::operand_mismatch, tensor.name, "TMA cannot walk through its pixels like that");
    }
    if (map.swizzle_bytes != region.swizzle_bytes ||
        (map.swizzle_bytes != 0 && (row_bytes != map.swizzle_bytes || map.rows % 8 != 0))) {
      findings_.add(Fault::illegal_swizzle, region.name, "a swizzled TMA box is whole 8-row groups of one panel");
    }
  }

  void operator()(const Multiply& op) {
    const MmaInstruction& instruction = *op.instruction;
    const RegisterArray& sum = kernel_.registers[op.sum.array];
    const bool is_one_issue = op.rows == 1 && op.cols * instruction.n <= instruction.max_n;
    if ((sum.type == Type::i32) != instruction.is_integer() || op.rows < 1 || op.cols < 1 ||
        (op.from_zero && !instruction.is_asynchronous()) ||
        (instruction.is_asynchronous() && (!is_one_issue || !std::holds_alternative<SharedOperand>(op.b)))) {
      findings_.add(Fault::operand_mismatch, sum.name, "{} cannot add {} x {} outputs into it", instruction.name,
                    op.rows * instruction.m, op.cols * instruction.n);
    }
    for (const MmaOperand* operand : {&op.a, &op.b}) {
      std::visit([&](const auto& kind) { check_operand(kind, instruction); }, *operand);
    }
    if (!interface_.reduction) return;
    const Arithmetic& claimed = interface_.reduction->arithmetic;
    const Contract actual = instruction.contract_on(target_, interface_.flushes);
    if (actual != claimed.contract || (uses_matrix_unit(actual) && instruction.operands != claimed.operands)) {
      findings_.add(Fault::k_order, sum.name, "on {}, {} computes {}, not {} of {}", target_.name, instruction.name,
                    name_of(actual), name_of(claimed.contract), name_of(claimed.operands));
    }
  }

  void operator()(const auto& /*op*/) {}

 private:
  void check_width(int bytes, const Address& address) {
    const auto* global = std::get_if<GlobalRef>(&address);
    const GlobalTensor* tensor = global == nullptr ? nullptr : &interface_.tensors[global->tensor];
    const int size = tensor == nullptr ? 2 : size_of(tensor->dtype);
    if (!is_power_of_two(bytes) || bytes < size || bytes > 16) {
      findings_.add(Fault::operand_mismatch, kernel_.name, "no instruction moves {} bytes for each thread", bytes);
    } else if (tensor != nullptr && bytes > tensor->vector_width() * size) {
      findings_.add(Fault::misaligned, tensor->name, "an access of {} bytes is wider than its alignment", bytes);
    }
  }

  void check_writable(const GlobalTensor& tensor) {
    if (tensor.use == Use::input) findings_.add(Fault::output_coverage, tensor.name, "an input is written");
  }

  void check_operand(const RegisterRef& operand, const MmaInstruction& instruction) {
    const RegisterArray& array = kernel_.registers[operand.array];
    if ((array.type == Type::f32) != (size_of(instruction.operands) == 4)) {
      findings_.add(Fault::operand_mismatch, array.name, "{} takes {}", instruction.name,
                    name_of(instruction.operands));
    }
  }

  void check_operand(const SharedOperand& operand, const MmaInstruction& instruction) {
    const Region& region = kernel_.regions[operand.start.region];
    if (!instruction.is_asynchronous() || region.dtype != storage_of(instruction.operands) ||
        (operand.transposed && !instruction.can_transpose_shared())) {
      findings_.add(Fault::operand_mismatch, region.name, "{} cannot read it{}", instruction.name,
                    operand.transposed ? " transposed" : "");
    }
    if (!is_swizzle(operand.swizzle_bytes) || operand.swizzle_bytes != region.swizzle_bytes ||
        operand.group_stride != 8 * region.pitch() || operand.panel_stride != region.panel_bytes()) {
      findings_.add(Fault::illegal_swizzle, region.name, "wgmma needs a swizzled region, described as it is laid out");
    }
  }

  const Interface& interface_;
  const Kernel& kernel_;
  const Target& target_;
  Findings& findings_;
};

}  // namespace

void check_operands(const Interface& interface, const Kernel& kernel, const Target& target, Findings& findings) {
  OperandCheck check(interface, kernel, target, findings);
  if (interface.reduction && flushes(interface.reduction->arithmetic.contract) != interface.flushes) {
    findings.add(Fault::k_order, kernel.name, "it {} subnormals, unlike {}", interface.flushes ? "flushes" : "keeps",
                 name_of(interface.reduction->arithmetic.contract));
  }
  for (const Region& region : kernel.regions) check.check(region);
  for_each_op(kernel, [&](const Op& op) { std::visit(check, op.kind); });
}

}  // namespace samebit::ir
