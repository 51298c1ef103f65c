#include "compiler/emit/glsl_kernel.hpp"

namespace samebit::ir {
namespace {

// GLSL turns no integer into a truth value by itself, nor the other way.
constexpr Spellings glsl_spellings{.less = "int({0} < {1})",
                                   .equal = "int({0} == {1})",
                                   .select = "(bool({0}) ? {1} : {2})",
                                   .branch = "if (bool({})) {{",
                                   .unrolled = "[[unroll]]",
                                   .rolled = "[[dont_unroll]]"};

void for_each_node_of(const Op& op, const Kernel& kernel, const std::function<void(const Node&)>& visit) {
  for (const Expr& expr : references_of(op, kernel).expressions) for_each_node(expr, visit);
}

/// A sum of bytes, as whole cells and a rest. GLSL indexes by cell, and a compiler that had to divide the whole sum
/// could no longer fold its constant part into the instruction.
struct CellsAndRest {
  Expr cells, rest;

  void add(const Expr& term, int factor, int cell_bytes) {
    if (factor % cell_bytes == 0) {
      cells = cells + term * (factor / cell_bytes);
    } else if (const std::optional<int> bytes = (term * factor).constant(); bytes && *bytes >= 0) {
      cells = cells + *bytes / cell_bytes;
      rest = rest + *bytes % cell_bytes;
    } else if (term->fn == Fn::add) {
      for (const Expr& part : term->args) add(part, factor, cell_bytes);
    } else if (const std::optional<int> by = term->fn == Fn::multiply ? term->args[1].constant() : std::nullopt) {
      add(term->args[0], factor * *by, cell_bytes);
    } else {
      rest = rest + term * factor;
    }
  }
};

std::string type_of(const OpaqueMatrix& matrix) {
  const MmaInstruction& instruction = *matrix.instruction;
  const int n = instruction.n / instruction.subgroups;
  const DType dtype = matrix.dtype();
  const auto type = [&](int rows, int cols, std::string_view use) {
    return fmt::format("coopmat<{}, gl_ScopeSubgroup, {}, {}, gl_MatrixUse{}>",
                       dtype == DType::f32 ? "float" : (dtype == DType::f16 ? "float16_t" : "bfloat16_t"), rows, cols,
                       use);
  };
  if (matrix.is_sum()) return type(instruction.m, n, "Accumulator");
  return matrix.kind == LayoutKind::operand_a ? type(instruction.m, instruction.k, "A") : type(instruction.k, n, "B");
}

}  // namespace

GlslKernel::GlslKernel(const Interface& interface, const Kernel& kernel, const Target& target)
    : Printer(interface, kernel, glsl_spellings), target_(target), emulates_(target.emulates_reals(interface.flushes)) {
  for_each_op(kernel, [&](const Op& op) {
    for (const auto& access : references_of(op, kernel).shared) {
      if (access.bytes == 2) narrow_regions_.insert(access.ref->region);
    }
    const auto* barrier = std::get_if<Barrier>(&op.kind);
    uses_subgroups_ |= barrier != nullptr && barrier->scope == Scope::warp && kernel.warps() > 1;
    for_each_node_of(op, kernel, [&](const Node& node) { uses_subgroups_ |= node.fn == Fn::shuffle_xor; });
  });
  for (const RegisterArray& array : kernel.registers) uses_subgroups_ |= array.opaque.has_value();
}

std::set<std::string_view> GlslKernel::extensions() const {
  std::set<std::string_view> names;
  if (uses_subgroups_) names.insert({"GL_KHR_shader_subgroup_basic", "GL_KHR_shader_subgroup_shuffle"});
  for (const RegisterArray& array : kernel_.registers) {
    if (!array.opaque) continue;
    names.insert({"GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics"});
    if (array.opaque->dtype() == DType::f16) names.insert("GL_EXT_shader_explicit_arithmetic_types_float16");
    if (array.opaque->dtype() == DType::bf16) names.insert("GL_EXT_bfloat16");
  }
  return names;
}

std::string GlslKernel::print() {
  line("layout(local_size_x = {}) in;", kernel_.warps() * warp_size);
  print_parameters();
  for (int id = 0; id < static_cast<int>(kernel_.regions.size()); ++id) {
    const Region& region = kernel_.regions[id];
    line("shared {} {}[{}];", cell_bytes(id) == 2 ? "uint16_t" : "ivec4", region_name(id),
         ceil_div(region.stages * region.stage_bytes(), cell_bytes(id)));
  }
  line("#define warp_barrier() {}()", kernel_.warps() == 1 ? "barrier" : "subgroupBarrier");
  if (uses_subgroups_) line("#define shuffle_xor(value, lanes) subgroupShuffleXor(value, lanes)");
  line("");
  line("void main() {{");
  print_thread_indices();
  print_body();
  line("}}");
  return output_;
}

// Under std140 an array would spread its elements out, so each stride is a member of its own.
void GlslKernel::print_parameters() {
  line("layout(set = 0, binding = 0, std140) uniform Parameters {{");
  for (std::size_t id = 0; id < interface_.tensors.size(); ++id) {
    std::string members = tensor_name(id);
    for (std::size_t axis = 0; axis < interface_.tensors[id].extents.size(); ++axis) {
      members += fmt::format(", {}_stride{}", tensor_name(id), axis);
    }
    line("int64_t {};", members);
  }
  for (std::size_t id = 0; id < interface_.scalars.size(); ++id) {
    line("{} {};", interface_.scalars[id].type == Type::f32 ? "float" : "int", scalar_name(id));
  }
  line("}} p;");
}

// Nothing says how a device deals local indices out to its subgroups.
void GlslKernel::print_thread_indices() {
  const int per_warp = uses_subgroups_ ? warp_size / target_.subgroup_size : 0;
  if (per_warp == 0) {
    line("const int lane = int(gl_LocalInvocationIndex % {}u);", warp_size);
    return line("const int block_warp = int(gl_LocalInvocationIndex / {}u);", warp_size);
  }
  line("// It needs full subgroups of {} lanes.", target_.subgroup_size);
  line("const int subgroup = int(gl_SubgroupID % {}u);", per_warp);
  line("const int lane = subgroup * {0} + int(gl_SubgroupInvocationID % {0}u);", target_.subgroup_size);
  line("const int block_warp = int(gl_SubgroupID / {}u);", per_warp);
}

std::string GlslKernel::bytes_along(int id, int axis, const std::string& elements) const {
  const GlobalTensor& tensor = interface_.tensors[id];
  const int size = size_of(tensor.dtype);
  if (axis == tensor.contiguous_axis) return fmt::format(" + int64_t({}) * {}", elements, size);
  return fmt::format(" + int64_t({}) * (p.{}_stride{} * {})", elements, tensor_name(id), axis, size);
}

std::string GlslKernel::element(int id, const std::vector<Expr>& coordinates) const {
  std::string address = "p." + tensor_name(id);
  for (int axis = 0; axis < static_cast<int>(coordinates.size()); ++axis) {
    // No coordinate of an access that takes place is negative, and a product with an unsigned one takes fewer
    // instructions.
    if (coordinates[axis].constant() != 0) address += bytes_along(id, axis, "uint(" + bare(coordinates[axis]) + ")");
  }
  return address;
}

// Drivers work out each address afresh in every step, and the loads wait for that. Terms are widened one by one, since
// only the sums that the program forms are known to fit 32 bits.
void GlslKernel::hoist_from(const For& loop) {
  for (auto& [load, coordinates] : split_loads(loop)) {
    const GlobalRef& from = std::get<GlobalRef>(load->from);
    const std::string name = fmt::format("origin{}", hoisted_.size());
    std::string address = "p." + tensor_name(from.tensor);
    for (int axis = 0; axis < static_cast<int>(coordinates.size()); ++axis) {
      Expr sum;
      for (const Expr& term : coordinates[axis].fixed) {
        address += bytes_along(from.tensor, axis, bare(term));
        sum = sum + term;
      }
      line("const int {}_{} = {};", name, axis, bare(sum));
    }
    line("const int64_t {} = {};", name, address);
    hoisted_[load] = {name, std::move(coordinates)};
  }
}

std::string GlslKernel::loaded(const Load& op, const GlobalRef& from) const {
  const auto found = hoisted_.find(&op);
  if (found == hoisted_.end())
    return fmt::format("load{}({}, {})", op.bytes, element(from.tensor, from.coordinates), inside(from));
  const Hoisted& origin = found->second;
  std::string address = origin.name, tests;
  for (int axis = 0; axis < static_cast<int>(origin.coordinates.size()); ++axis) {
    tests += fmt::format("{}{}_{}", axis == 0 ? "" : " && ", origin.name, axis);
    for (const Expr& term : origin.coordinates[axis].moving) {
      address += bytes_along(from.tensor, axis, bare(term));
      tests += " + " + text(term);
    }
    tests += " < " + text(from.ends[axis]);
  }
  return fmt::format("load{}({}, {})", op.bytes, address, from.condition ? inside(from) : tests);
}

std::string GlslKernel::stage_of(const SharedRef& ref) const {
  return text(ref.stage * kernel_.regions[ref.region].stage_bytes());
}

void GlslKernel::locate(const SharedRef& ref, int bytes) {
  const int unit = cell_bytes(ref.region);
  CellsAndRest place;
  place.add(ref.stage * kernel_.regions[ref.region].stage_bytes() + ref.offset, 1, unit);
  line("const int rest = {};", bare(place.rest));
  line("const int cell = {} + (rest >> {});", text(place.cells), unit == 2 ? 1 : 4);
  if (bytes < unit) line("const int part = (rest >> 2) & {};", 4 - bytes / 4);
}

std::string GlslKernel::cell(int region, int byte, int bytes) const {
  if (cell_bytes(region) == 2) return fmt::format("{}[cell + {}]", region_name(region), byte / 2);
  return fmt::format("{}[cell]{}", region_name(region), bytes == 16 ? "" : fmt::format("[part + {}]", byte / 4));
}

std::string GlslKernel::matrix(const RegisterRef& ref, const std::string& further) const {
  const std::optional<OpaqueMatrix>& opaque = kernel_.registers[ref.array].opaque;
  return fmt::format("{}[{}{}]", array_name(ref.array), text(ref.word / (opaque ? opaque->words() : 1)), further);
}

std::string GlslKernel::word(int array, const Expr& index) const {
  const std::optional<OpaqueMatrix>& opaque = kernel_.registers[array].opaque;
  if (!opaque) return Printer::word(array, index);
  return fmt::format("{}[{}]", matrix({array, index}), bare(index % opaque->words()));
}

void GlslKernel::declare(int array) {
  const RegisterArray& declared = kernel_.registers[array];
  if (!declared.opaque) return Printer::declare(array);
  const int words = declared.opaque->words();
  line("{} {}[{}];", type_of(*declared.opaque), array_name(array), declared.words / words);
  // A device may hold an element twice. The loops over a sum would then miss some, so it is to fail the probe.
  if (declared.opaque->is_sum()) line("if ({}[0].length() != {}) return;", array_name(array), words);
}

// An emulated operation is a hundred instructions, and copies of it would only keep the driver's compiler busy.
bool GlslKernel::unrolls(const For& loop) const {
  if (!loop.unrolled || !emulates_) return loop.unrolled;
  bool computes = false;
  bool has_matrices = false;
  for_each_op(loop.body, [&](const Op& op) {
    computes |= std::holds_alternative<Multiply>(op.kind);
    for_each_node_of(op, kernel_, [&](const Node& node) { computes |= is_real_arithmetic(node.fn); });
    for (const auto& used : references_of(op, kernel_).registers) {
      has_matrices |= kernel_.registers[used.ref->array].opaque.has_value();
    }
  });
  return has_matrices || !computes;
}

void GlslKernel::print(const Load& op) {
  const auto* shared = std::get_if<SharedRef>(&op.from);
  const bool is_narrow = shared != nullptr && cell_bytes(shared->region) == 2;
  line("{{");
  if (shared == nullptr) {
    line("const ivec4 words = {};", loaded(op, std::get<GlobalRef>(op.from)));
  } else {
    locate(*shared, op.bytes);
    if (op.bytes == 16 && !is_narrow) line("const ivec4 words = {};", cell(shared->region, 0, 16));
  }
  for (int index = 0; 4 * index < op.bytes; ++index) {
    std::string value = fmt::format("words[{}]", index);
    if (is_narrow) {
      value = fmt::format("int({})", cell(shared->region, 4 * index, 2));
      if (op.bytes > 2) value += fmt::format(" | shl(int({}), 16)", cell(shared->region, 4 * index + 2, 2));
    } else if (shared != nullptr && op.bytes < 16) {
      value = cell(shared->region, 4 * index, op.bytes);
    }
    const bool is_real = kernel_.registers[op.to.array].type == Type::f32;
    line("{} = {};", word(op.to.array, op.to.word + index), is_real ? "as_real(" + value + ")" : value);
  }
  line("}}");
}

void GlslKernel::print(const Store& op) {
  const std::string vector =
      fmt::format("{}({})", op.bytes <= 4 ? "int" : (op.bytes == 8 ? "ivec2" : "ivec4"), list(op.words));
  if (const auto* global = std::get_if<GlobalRef>(&op.to)) {
    return line("store{}({}, {}, {});", op.bytes, vector, element(global->tensor, global->coordinates),
                inside(*global));
  }
  const auto& shared = std::get<SharedRef>(op.to);
  line("{{");
  locate(shared, op.bytes);
  if (cell_bytes(shared.region) == 2) {
    for (int byte = 0; byte < op.bytes; byte += 2) {
      line("{} = uint16_t({});", cell(shared.region, byte, 2), bare(op.words[byte / 4] >> (byte % 4 * 8)));
    }
  } else if (op.bytes == 16) {
    line("{} = {};", cell(shared.region, 0, 16), vector);
  } else {
    for (int byte = 0; byte < op.bytes; byte += 4)
      line("{} = {};", cell(shared.region, byte, op.bytes), bare(op.words[byte / 4]));
  }
  line("}}");
}

void GlslKernel::print(const MoveMatrix& op) {
  const OpaqueMatrix moved = kernel_.registers[op.matrix.array].opaque.value_or(OpaqueMatrix{});
  const MmaInstruction& instruction = *moved.instruction;
  const int pitch = kernel_.regions[op.shared.region].pitch();
  // GLSL's B is K by N, and the IR's is N by K.
  const bool by_row = (moved.kind == LayoutKind::operand_b) == op.transposed;
  const int unit = cell_bytes(op.shared.region);
  const int share = instruction.n / instruction.subgroups * (by_row ? size_of(moved.dtype()) : pitch);
  line("{{");
  locate(op.shared, 16);
  line("coopMat{}({}, {}, cell + subgroup * {}, {}, gl_CooperativeMatrixLayout{}Major);", op.stores ? "Store" : "Load",
       matrix(op.matrix), region_name(op.shared.region), moved.kind == LayoutKind::operand_a ? 0 : share / unit,
       pitch / unit, by_row ? "Row" : "Column");
  line("}}");
}

void GlslKernel::print(const Multiply& op) {
  const bool is_opaque = op.instruction->is_opaque();
  line("{}", is_opaque || !emulates_ ? spellings_.unrolled : spellings_.rolled);
  line("for (int i = 0; i < {}; ++i) {{", op.rows * op.cols);
  line("{0} = {1}({2}, {3}, {0});", matrix(op.sum, " + i"), is_opaque ? "coopMatMulAdd" : "fma_rn",
       matrix(std::get<RegisterRef>(op.a), fmt::format(" + i / {}", op.cols)),
       matrix(std::get<RegisterRef>(op.b), fmt::format(" + i % {}", op.cols)));
  line("}}");
}

}  // namespace samebit::ir
