#include "schedules/append_kv.hpp"

#include <bit>

#include "base/error.hpp"
#include "compiler/ir/thread_code.hpp"
#include "compiler/verify/verify.hpp"

namespace samebit {
namespace {

using ir::Expr;

/// Eight 16-bit heads of 128 take one access each.
constexpr int block_warps = 4;
constexpr int most_slots = max_attention_extent;

/// In the order of `append_arguments`. A tensor that the problem lacks has no axes.
struct AppendInterface {
  explicit AppendInterface(const AppendProblem& problem) {
    const auto scalar = [&](const char* name, int minimum, int maximum) {
      return declare(declared, ir::Scalar{name, ir::Type::i32, minimum, maximum});
    };
    batch = scalar("batch", 1, most_slots);
    tokens = scalar("tokens", 1, most_slots);
    queries = scalar("queries", 1, most_slots);
    kv_heads = scalar("kv_heads", 1, max_attention_heads);
    head_size = scalar("head_size", 1, max_appended_head_size);
    pages = scalar("pages", 1, most_slots);
    page_size = scalar("page_size", 1, most_slots);
    pages_each = scalar("pages_each", 1, most_slots);
    capacity = scalar("capacity", 1, most_slots);
    bisections = scalar("bisections", 0, std::bit_width<unsigned>(most_slots - 1));
    width = problem.vector_bytes / size_of(problem.dtype);
    vectors_of_head = max(head_size / width, 1);
    rows = problem.has_q_offsets ? 1 : batch;

    const bool has_vectors = width > 1;
    const auto of_heads = [&](const char* name, ir::Use use, const Expr& first, const Expr& second) {
      return declare(declared, ir::GlobalTensor{name,
                                                problem.dtype,
                                                use,
                                                {first, second, kv_heads, head_size},
                                                has_vectors ? 3 : -1,
                                                has_vectors ? problem.vector_bytes : 0});
    };
    const auto integers = [&](const char* name, bool is_present, std::vector<Expr> extents, const Expr& stand_in) {
      const ir::GlobalTensor tensor{
          .name = name, .dtype = DType::i32, .extents = std::move(extents), .stand_in = stand_in};
      return declare(declared, is_present ? tensor : ir::GlobalTensor{name});
    };
    k = of_heads("k", ir::Use::input, rows, tokens);
    v = of_heads("v", ir::Use::input, rows, tokens);
    k_cache = of_heads("k_cache", ir::Use::updated, pages, page_size);
    v_cache = of_heads("v_cache", ir::Use::updated, pages, page_size);
    // To the verifier, each sequence has a page of its own, and later ones are shorter and have more padding.
    const Expr sequence = builtin(ir::Fn::row);
    q_offsets = integers("q_offsets", problem.has_q_offsets, {batch + 1}, sequence * queries);
    kv_starts = integers("kv_starts", problem.has_kv_starts, {batch}, sequence);
    kv_lens = integers("kv_lens", problem.has_kv_lens, {batch}, capacity - sequence);
    page_table = integers("page_table", problem.is_paged, {batch, pages_each}, pages - 1 - sequence);
  }

  ir::Interface declared;
  Expr batch, tokens, queries, kv_heads, head_size, pages, page_size, pages_each, capacity;
  Expr bisections;  ///< The steps that find a packed token's sequence.
  Expr rows, vectors_of_head;
  int width = 1;  ///< The elements of a vector.
  int k = 0, v = 0, k_cache = 0, v_cache = 0, q_offsets = 0, kv_starts = 0, kv_lens = 0, page_table = 0;
};

/// A block takes one token, so that a ragged batch leaves none idle. A thread copies one vector of k and one of v.
class AppendWriter {
 public:
  AppendWriter(const AppendProblem& problem, const AppendInterface& interface, ir::ThreadCode& code)
      : problem_(problem), in_(interface), code_(code) {}

  void write(const Expr& row, const Expr& token, const Expr& vector) const {
    const Expr per_head = code_.let("per_head", in_.vectors_of_head);
    const Expr head = code_.let("head", vector / per_head);
    const Expr channel = code_.let("channel", vector % per_head * in_.width);
    // These loads come first, so that they overlap the chain of those that find the destination.
    const int bytes = problem_.vector_bytes, words = ceil_div(bytes, 4);
    const ir::Words held = code_.registers("held", ir::Type::i32, 2 * words);
    code_.load(held.at(0), code_.global(in_.k, {row, token, head, channel}), bytes);
    code_.load(held.at(words), code_.global(in_.v, {row, token, head, channel}), bytes);

    const Destination to = destination_of(row, token);
    code_.when(to.exists, [&] {
      for (const int cache : {in_.k_cache, in_.v_cache}) {
        ir::Store store{code_.global(cache, {to.page, to.slot, head, channel}), {}, bytes};
        for (int word = 0; word < words; ++word) store.words.push_back(held[(cache == in_.k_cache ? 0 : words) + word]);
        code_.add(store);
      }
    });
  }

 private:
  struct Destination {
    Expr exists, page, slot;
  };

  [[nodiscard]] Expr integer(const char* name, int tensor, std::vector<Expr> coordinates) const {
    return code_.let(name, element_of(in_.declared, tensor, std::move(coordinates)));
  }

  [[nodiscard]] Expr sequence_of(const Expr& token) const {
    const ir::Words found = code_.registers("found", ir::Type::i32, 1);
    code_.set(found.at(0), 0);
    code_.loop("bisection", in_.bisections, [&](const Expr& done) {
      const Expr later = code_.let("later", max(min(found[0] + (1 << (in_.bisections - 1 - done)), in_.batch - 1), 0));
      code_.set(found.at(0), select(less(token, integer("offset", in_.q_offsets, {later})), found[0], later));
    });
    return code_.let("sequence", max(min(found[0], in_.batch - 1), 0));
  }

  /// As in the contract, but that a page past the last is left to the store to drop.
  [[nodiscard]] Destination destination_of(const Expr& row, const Expr& token) const {
    Expr sequence = row, end = in_.tokens, exists = 1;
    if (problem_.has_q_offsets) {
      sequence = sequence_of(token);
      const Expr first = code_.let("first", min(max(integer("offset", in_.q_offsets, {sequence}), 0), in_.tokens));
      end = code_.let("end", min(max(integer("offset", in_.q_offsets, {sequence + 1}), first), in_.tokens));
      exists = less(first, token + 1) & less(token, min(end, first + in_.queries));
    }
    // The clamp keeps the slot within 32 bits, and binds only where it is outside the cache anyway.
    const Expr length =
        problem_.has_kv_lens ? min(max(integer("length", in_.kv_lens, {sequence}), 0), 2 * most_slots) : in_.capacity;
    const Expr start = problem_.has_kv_starts ? max(integer("start", in_.kv_starts, {sequence}), 0) : 0;
    const Expr wanted = code_.let("wanted", length - (end - token));
    exists = exists & less(start, wanted + 1) & less(wanted, in_.capacity);
    const Expr slot = code_.let("slot", max(wanted, 0));
    if (!problem_.is_paged) return {exists, sequence, slot};
    const Expr page = integer("page", in_.page_table, {sequence, slot / in_.page_size});
    return {exists & less(-1, page), max(page, 0), code_.let("slot_in_page", slot % in_.page_size)};
  }

  const AppendProblem& problem_;
  const AppendInterface& in_;
  ir::ThreadCode& code_;
};

ir::Schedule build(const AppendProblem& problem) {
  const AppendInterface interface(problem);
  ir::KernelBuilder kernel(append_schedule(problem));
  const Expr token = kernel.tile_axis("token", interface.tokens, 1);
  const Expr first =
      kernel.tile_axis("first_vector", interface.kv_heads * interface.vectors_of_head, block_warps * warp_size);
  const Expr row = kernel.tile_axis("row", interface.rows, 1);
  kernel.role("all", block_warps);
  kernel.per_thread(interface.declared, [&](ir::ThreadCode& code) {
    AppendWriter(problem, interface, code).write(row, token, code.let("vector", first + ir::ThreadCode::thread()));
  });
  return {interface.declared, {kernel.finish()}};
}

}  // namespace

std::string append_schedule(const AppendProblem& problem) { return fmt::format("append-v{}", problem.vector_bytes); }

ir::Interface append_interface(const AppendProblem& problem) { return AppendInterface(problem).declared; }

Arguments append_arguments(const AppendCall& call) {
  const AttentionShape& shape = call.shape;
  Arguments arguments;
  auto* scalar = arguments.scalars.data();
  for (const std::int64_t value :
       {shape.batch, shape.tokens, shape.queries, shape.kv_heads, std::int64_t{shape.head_size}, shape.pages,
        shape.page_size, shape.pages_each, shape.capacity()}) {
    *scalar++ = static_cast<std::int32_t>(value);
  }
  *scalar = static_cast<std::int32_t>(std::bit_width<std::uint64_t>(shape.batch - 1));
  TensorArgument* tensor = arguments.tensors.data();
  constexpr AttentionView none;
  for (const AttentionView& view :
       {call.k, call.v, call.k_cache, call.v_cache, call.q_offsets.value_or(none), call.kv_starts.value_or(none),
        call.kv_lens.value_or(none), call.page_table.value_or(none)}) {
    *tensor++ = {view.data, view.strides};
  }
  return arguments;
}

AppendCall append_call_of(DType dtype, const Arguments& arguments) {
  const auto& [scalars, tensors] = arguments;
  const auto view = [](const TensorArgument& tensor) { return AttentionView{tensor.data, tensor.strides}; };
  const auto integers = [&](const TensorArgument& tensor) {
    return tensor.data == nullptr ? std::nullopt : std::optional(view(tensor));
  };
  return {.shape = {.batch = scalars[0],
                    .tokens = scalars[1],
                    .queries = scalars[2],
                    .kv_heads = scalars[3],
                    .head_size = scalars[4],
                    .pages = scalars[5],
                    .page_size = scalars[6],
                    .pages_each = scalars[7]},
          .dtype = dtype,
          .k = view(tensors[0]),
          .v = view(tensors[1]),
          .k_cache = view(tensors[2]),
          .v_cache = view(tensors[3]),
          .q_offsets = integers(tensors[4]),
          .kv_starts = integers(tensors[5]),
          .kv_lens = integers(tensors[6]),
          .page_table = integers(tensors[7])};
}

Verified compile_gpu_append_kv(const AppendProblem& problem, const Target& target) {
  // Several sequences, each with tokens that take two blocks, and one without a page.
  const int width = problem.vector_bytes / size_of(problem.dtype);
  const AppendCall ragged{.shape = {.batch = 3,
                                    .tokens = problem.has_q_offsets ? 6 : 2,
                                    .queries = 2,
                                    .kv_heads = 3,
                                    .head_size = (block_warps * warp_size / 3 + 1) * width,
                                    .pages = problem.is_paged ? 2 : 3,
                                    .page_size = 3}};
  const Arguments further = append_arguments(ragged);
  const Verification verification = verify(build(problem), target, {&further.scalars, 1});
  if (verification.verified) return *verification.verified;
  fail(ErrorKind::unsupported, "append_kv: its kernel is refused on {}: {}", target.name, verification.findings.text());
}

}  // namespace samebit
