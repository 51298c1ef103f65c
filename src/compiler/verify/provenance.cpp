#include <algorithm>
#include <cstring>

#include "compiler/interp/interpreter.hpp"
#include "compiler/verify/checks.hpp"

namespace samebit::ir {
namespace {

using interp::Coordinates;
using interp::Word;
using interp::Words;

// Tags, in the order in which they win when an operation mixes them:
//   0            zero, or a value that has nothing to do with the reduction;
//   1 + k        an operand's element at k;
//   sum_flag...  the products from the start of a piece up to some k;
//   unwritten    a register that nothing has set.
// In 16 bits, a sum keeps only whether it is whole.
constexpr Word sum_flag = 0x80000000U;
constexpr Word unwritten = 0xFFFFFFFFU;
constexpr Word short_unwritten = 0xFFFFU;
constexpr Word short_whole_sum = 0xFFFEU;
constexpr Word short_partial_sum = 0xFFFDU;

struct Sum {
  int first_piece, end;

  static Sum of(Word tag) { return {static_cast<int>((tag & ~sum_flag) >> 20), static_cast<int>(tag & 0xFFFFFU)}; }
  [[nodiscard]] Word tag() const { return sum_flag | first_piece << 20 | end; }
};

bool is_sum(Word tag) { return tag >= sum_flag && tag != unwritten; }

/// Follows each value's place in K through the real addresses, and counts the writes to each output.
class Provenance : public interp::Domain {
 public:
  Provenance(const Interface& interface, const Scalars& scalars, Findings& findings, bool whole_tiles)
      : interface_(interface), scalars_(scalars), findings_(findings), whole_tiles_(whole_tiles) {
    if (interface.reduction) {
      k_ = evaluate(interface.reduction->extent, scalars.data());
      piece_ = std::max(1, static_cast<int>(piece_length(k_, evaluate(interface.reduction->pieces, scalars.data()))));
    }
    whole_ = k_ == 0 ? 0 : Sum{0, k_}.tag();
    for (const GlobalTensor& tensor : interface.tensors) memories_.emplace_back(tensor, scalars);
  }

  [[nodiscard]] bool has_data() const override { return false; }

  void load(int id, const Coordinates& first, int count, std::byte* to) override {
    const GlobalTensor& tensor = interface_.tensors[id];
    if (tensor.use != Use::input) return load_written(id, first, count, to);
    if (tensor.stand_in) {
      const auto at = [&](const Node& node) {
        return node.fn == Fn::row ? std::optional<Expr>(first[0]) : std::nullopt;
      };
      return write_run<Word>(to, count, evaluate(substitute(*tensor.stand_in, at), scalars_.data()), 0);
    }
    const bool is_operand = interface_.reduction && tensor.reduction_axis >= 0;
    const Word tag = is_operand ? 1 + first[tensor.reduction_axis] : 0;
    const Word step = is_operand && tensor.reduction_axis == tensor.contiguous_axis ? 1 : 0;
    if (size_of(tensor.dtype) == 4) return write_run<Word>(to, count, tag, step);
    write_run<std::uint16_t>(to, count, tag, step);
  }

  void store(int id, const Coordinates& first, int count, const std::byte* from) override {
    const GlobalTensor& tensor = interface_.tensors[id];
    Memory& memory = memories_[id];
    const std::size_t start = memory.index_of(first);
    const bool is_short = size_of(tensor.dtype) == 2;
    for (std::ptrdiff_t index = 0; index < count; ++index) {
      const Word tag = is_short ? lengthen(read<std::uint16_t>(from + 2 * index)) : read<Word>(from + 4 * index);
      if (memory.writer[start + index] != 0)
        findings_.add(Fault::output_coverage, tensor.name, "an element is written twice");
      memory.writer[start + index] = kernel_;
      if (tensor.use == Use::scratch) memory.tags[start + index] = tag;
      if (tag == unwritten) {
        findings_.add(Fault::read_before_write, tensor.name, "it is written from a register that nothing has set");
      } else if (interface_.reduction && tensor.use == Use::output && tag != whole_) {
        findings_.add(Fault::k_order, tensor.name, "at K = {}, an element is not the sum over all of K", k_);
      }
    }
  }

  void apply(Fn fn, int detail, const std::array<const Words*, 3>& args, Words& result) override {
    const Words& a = *args[0];
    const Words& b = *args[1];
    if (fn == Fn::operand_at) {
      for (int lane = 0; lane < warp_size; ++lane) result[lane] = a[lane] < static_cast<Word>(k_) ? 1 + a[lane] : 0;
      return;
    }
    // Neither an integer nor the arithmetic of a fused row op is part of the reduction.
    if (fn == Fn::to_real || (interface_.reduction && is_real_arithmetic(fn) && detail == 1)) return result.fill(0);
    // The lanes of an accumulator nearly always have one tag.
    const auto is_level = [](const Words* words) {
      return std::equal(words->begin() + 1, words->end(), words->begin());
    };
    const bool alike = std::ranges::all_of(args, is_level);
    for (int lane = 0; lane < (alike ? 1 : warp_size); ++lane) {
      if (!interface_.reduction && fn != Fn::widen && fn != Fn::pack) {
        // Words that integer functions have made are no tags, and only the lack of a value is left to follow.
        result[lane] = std::max({a[lane], b[lane], (*args[2])[lane]}) == unwritten ? unwritten : 0;
      } else if (fn == Fn::widen) {
        result[lane] = lengthen(a[lane] & 0xFFFFU);
      } else if (fn == Fn::pack) {
        result[lane] = shorten(a[lane]) | shorten(b[lane]) << 16;
      } else if (is_sum(a[lane]) && is_sum(b[lane])) {
        result[lane] = fold(fn, Sum::of(std::min(a[lane], b[lane])), Sum::of(std::max(a[lane], b[lane])));
      } else {
        result[lane] = std::max({a[lane], b[lane], (*args[2])[lane]});
      }
    }
    if (alike) result.fill(result[0]);
  }

  Word widen(DType dtype, Format /*format*/, Word element) override {
    return dtype == DType::f32 ? element : lengthen(element);
  }

  Word multiply(const MmaInstruction& instruction, Word sum, const Word* a, const Word* b) override {
    if (sum == unwritten || a[0] == unwritten || b[0] == unwritten) return unwritten;
    int count = 0;
    bool is_run = true;
    Word any_a = 0;
    Word any_b = 0;
    for (int i = 0; i < instruction.k; ++i) {
      count += a[i] != 0 ? 1 : 0;
      is_run &= a[i] == b[i] && (a[i] == 0 || (a[i] == a[0] + i && count == i + 1));
      any_a |= a[i];
      any_b |= b[i];
    }
    if (whole_tiles_ && (any_a == 0) != (any_b == 0)) {
      findings_.add(Fault::k_order, instruction.name,
                    "at K = {}, it multiplies an operand, which may be infinite, by zero", k_);
    }
    if (any_a == 0 || any_b == 0) return sum;  // Beyond the matrix, or beyond K.

    const int first = static_cast<int>(a[0]) - 1;
    const Sum before = sum == 0 ? Sum{first / piece_, first / piece_ * piece_} : Sum::of(sum);
    if (!is_run || first % instruction.k != 0) {
      findings_.add(Fault::k_order, instruction.name, "its operands are not the same aligned, ascending block of K");
    } else if (first != before.end || first + count > (before.first_piece + 1) * piece_) {
      findings_.add(Fault::k_order, instruction.name, "at K = {}, a chain that has reached {} goes on with {} to {}",
                    k_, before.end, first, first + count);
    }
    return Sum{before.first_piece, (first + count) & 0xFFFFF}.tag();
  }

  void next_kernel() { ++kernel_; }

  void check_coverage() {
    for (std::size_t id = 0; id < memories_.size(); ++id) {
      const std::vector<std::uint8_t>& writer = memories_[id].writer;
      const auto missing = std::count(writer.begin(), writer.end(), 0);
      if (interface_.tensors[id].use == Use::output && missing != 0) {
        findings_.add(Fault::output_coverage, interface_.tensors[id].name, "{} of {} elements are never written",
                      missing, writer.size());
      }
    }
  }

 private:
  /// A written tensor, dense with its contiguous axis fastest.
  struct Memory {
    std::array<std::size_t, max_tensor_rank> strides{};
    std::vector<std::uint8_t> writer;  ///< The kernel that wrote each element, counted from 1.
    std::vector<Word> tags;

    Memory(const GlobalTensor& tensor, const Scalars& scalars) {
      if (tensor.use == Use::input) return;
      std::size_t size = 1;
      const auto place = [&](int axis) {
        strides.at(axis) = size;
        size *= evaluate(tensor.extents[axis], scalars.data());
      };
      if (tensor.contiguous_axis >= 0) place(tensor.contiguous_axis);
      for (int axis = 0; axis < static_cast<int>(tensor.extents.size()); ++axis) {
        if (axis != tensor.contiguous_axis) place(axis);
      }
      writer.resize(size);
      if (tensor.use == Use::scratch) tags.resize(size);
    }

    [[nodiscard]] std::size_t index_of(const Coordinates& at) const {
      return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
    }
  };

  template <class Element>
  static Word read(const std::byte* from) {
    Element element = 0;
    std::memcpy(&element, from, sizeof(element));
    return element;
  }

  template <class Element>
  static void write_run(std::byte* to, int count, Word first, Word step) {
    for (int index = 0; index < count; ++index) {
      const auto element = static_cast<Element>(first + index * step);
      std::memcpy(to + index * sizeof(element), &element, sizeof(element));
    }
  }

  [[nodiscard]] Word shorten(Word tag) const {
    if (tag < sum_flag) return tag;
    return tag == unwritten ? short_unwritten : (tag == whole_ ? short_whole_sum : short_partial_sum);
  }

  [[nodiscard]] Word lengthen(Word tag) const {
    if (tag < short_partial_sum) return tag;
    return tag == short_unwritten ? unwritten : (tag == short_whole_sum ? whole_ : Sum{0, 0}.tag());
  }

  void load_written(int id, const Coordinates& first, int count, std::byte* to) {
    const GlobalTensor& tensor = interface_.tensors[id];
    const Memory& memory = memories_[id];
    for (std::size_t index = memory.index_of(first); count > 0; --count, ++index, to += size_of(tensor.dtype)) {
      // Blocks of one kernel run in no order, so only an earlier kernel's write counts.
      if (memory.writer[index] == 0 || memory.writer[index] == kernel_) {
        findings_.add(Fault::read_before_write, tensor.name, "it is read where no earlier kernel has written it");
      }
      const Word tag = tensor.use == Use::scratch ? memory.tags[index] : whole_;
      const Word element = size_of(tensor.dtype) == 4 ? tag : shorten(tag);
      std::memcpy(to, &element, size_of(tensor.dtype));
    }
  }

  /// In the contract's tree, the subtree that starts at piece p joins the one before it, and both span p's lowest bit.
  Word fold(Fn fn, const Sum& left, const Sum& right) {
    const int span = right.first_piece & -right.first_piece;
    if (fn != Fn::real_add || left.first_piece != right.first_piece - span || left.end != right.first_piece * piece_ ||
        right.end != std::min(k_, (right.first_piece + span) * piece_)) {
      findings_.add(Fault::k_order, "k_pieces",
                    "at K = {}, the sums from pieces {} and {} are no neighbours in the tree", k_, left.first_piece,
                    right.first_piece);
    }
    return Sum{left.first_piece, right.end}.tag();
  }

  const Interface& interface_;
  const Scalars& scalars_;
  Findings& findings_;
  const bool whole_tiles_;
  int k_ = 0, piece_ = 1;
  Word whole_ = 0;
  std::uint8_t kernel_ = 0;
  std::vector<Memory> memories_;
};

}  // namespace

void check_run(const Program& program, const Scalars& scalars, Findings& findings, bool whole_tiles) {
  constexpr int tiles_per_persistent_block = 3;
  Provenance provenance(program.interface, scalars, findings, whole_tiles);
  for (const Kernel& kernel : program.kernels) {
    const int tiles = count_tiles(kernel.work, scalars.data());
    const int clusters = kernel.work.persistent ? ceil_div(tiles, tiles_per_persistent_block) : tiles;
    provenance.next_kernel();
    interp::run_kernel(program.interface, kernel, scalars.data(), clusters * kernel.work.cluster, provenance, findings);
  }
  provenance.check_coverage();
}

}  // namespace samebit::ir
