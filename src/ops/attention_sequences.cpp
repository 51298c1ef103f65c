#include "ops/attention_sequences.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/host_tensor.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {
namespace {

const Tensor* pointer_to(const std::optional<Tensor>& tensor) { return tensor ? &*tensor : nullptr; }

class Binder {
 public:
  Binder(std::string_view op, const Sequences& sequences) : op_(op), sequences_(sequences) {}

  BoundSequences bind(NamedArgument tokens, NamedArgument k, NamedArgument v) {
    for (const NamedArgument& integers : tensors_of(sequences_)) check_integers(integers);
    bind_tokens(tokens);
    bind_caches(k, v);
    bound_.kv_starts = one_for_each_sequence("kv_starts", sequences_.kv_starts);
    bound_.kv_lens = one_for_each_sequence("kv_lens", sequences_.kv_lens);
    return bound_;
  }

 private:
  [[noreturn]] void refuse_shape(NamedArgument argument, std::string_view wanted) const {
    fail(ErrorKind::bad_input, "{}: {} is {}, and must be {}", op_, argument.name, shape_text(argument.tensor->shape()),
         wanted);
  }

  void require_at_most(std::int64_t most, std::int64_t count, std::string_view what, std::string_view remedy) const {
    if (count > most)
      fail(ErrorKind::unsupported, "{}: the call has {} {}, and the limit is {}; {}", op_, count, what, most, remedy);
  }

  void check_integers(NamedArgument argument) const {
    if (argument.tensor == nullptr) return;
    TensorChecks{op_}.sound(argument.name, *argument.tensor);
    if (argument.tensor->dtype() != DType::i32) {
      fail(ErrorKind::bad_input, "{}: {} is {}, and must be i32", op_, argument.name,
           name_of(argument.tensor->dtype()));
    }
  }

  void check_heads(NamedArgument argument) const {
    TensorChecks{op_}.sound(argument.name, *argument.tensor);
    const int rank = argument.tensor->rank();
    if (rank != 3 && rank != 4) refuse_shape(argument, "[B, T, heads, D] or [T, heads, D]");
    require_at_most(max_attention_heads, broadcast_extent(*argument.tensor, 1), "heads", "split them between calls");
  }

  void bind_tokens(NamedArgument tokens) {
    check_heads(tokens);
    AttentionShape& shape = bound_.shape;
    shape.batch = broadcast_extent(*tokens.tensor, 3);
    shape.queries = shape.tokens = broadcast_extent(*tokens.tensor, 2);
    shape.heads = broadcast_extent(*tokens.tensor, 1);
    shape.head_size = static_cast<int>(broadcast_extent(*tokens.tensor, 0));
    const std::int64_t most = sequences_.max_queries;
    if (most < 0) fail(ErrorKind::bad_input, "{}: max_queries is {}; give a count of tokens, or 0 for all", op_, most);
    if (const Tensor* offsets = pointer_to(sequences_.q_offsets)) {
      if (offsets->rank() != 1 || is_empty(*offsets)) refuse_shape({"q_offsets", offsets}, "[B + 1], for B sequences");
      if (shape.batch != 1) refuse_shape(tokens, "[T, heads, D], as q_offsets packs the sequences along T");
      shape.batch = offsets->shape()[0] - 1;
      if (most > 0) shape.queries = std::min(most, shape.tokens);
      bound_.q_offsets = view_with_rank(*offsets, 1);
    } else if (most != 0) {
      fail(ErrorKind::bad_input, "{}: max_queries belongs to packed tokens; give q_offsets, or leave it 0", op_);
    }
    require_at_most(max_attention_extent, shape.batch, "sequences", "split the batch");
    require_at_most(max_attention_extent, shape.tokens, "new tokens", "pass them in chunks");
  }

  void bind_caches(NamedArgument k, NamedArgument v) {
    check_heads(k);
    check_heads(v);
    if (!std::ranges::equal(k.tensor->shape(), v.tensor->shape()))
      refuse_shape(v, fmt::format("{}, like {}", shape_text(k.tensor->shape()), k.name));
    AttentionShape& shape = bound_.shape;
    shape.pages = broadcast_extent(*k.tensor, 3);
    shape.page_size = broadcast_extent(*k.tensor, 2);
    shape.kv_heads = broadcast_extent(*k.tensor, 1);
    if (const Tensor* table = pointer_to(sequences_.page_table)) {
      if (k.tensor->rank() != 4) refuse_shape(k, "[pages, page_size, kv_heads, D], as there is a page_table");
      if (table->rank() != 2 || table->shape()[0] != shape.batch)
        refuse_shape({"page_table", table}, fmt::format("[{}, P]: a row of pages for each sequence", shape.batch));
      shape.pages_each = table->shape()[1];
      bound_.page_table = view_with_rank(*table, 2);
      require_at_most(max_attention_extent, shape.pages, "pages", "use larger ones");
      if (shape.pages == 0 && shape.capacity() > 0 && shape.batch > 0)
        refuse_shape(k, "one page at least, as page_table names some");
    } else if (shape.pages != shape.batch && shape.pages != 1) {
      refuse_shape(
          k, fmt::format("a batch of {}, or of 1 that all sequences share; pages need a page_table", shape.batch));
    } else if (broadcast_stride(*k.tensor, 3) == 0 && broadcast_stride(*v.tensor, 3) == 0) {
      shape.pages = 1;
    }
    require_at_most(max_attention_extent, shape.capacity(), "slots for one sequence", "crop the cache");
    if (shape.capacity() > 0) return;
    shape.pages = shape.pages_each = 1;
    shape.page_size = 0;
    bound_.page_table.reset();
  }

  [[nodiscard]] std::optional<AttentionView> one_for_each_sequence(std::string_view name,
                                                                   const std::optional<Tensor>& tensor) const {
    if (!tensor) return std::nullopt;
    if (tensor->rank() != 1 || tensor->shape()[0] != bound_.shape.batch)
      refuse_shape({name, &*tensor}, fmt::format("[{}]: a slot for each sequence", bound_.shape.batch));
    return view_with_rank(*tensor, 1);
  }

  std::string_view op_;
  const Sequences& sequences_;
  BoundSequences bound_;
};

}  // namespace

BoundSequences bind_sequences(std::string_view op, const Sequences& sequences, NamedArgument tokens, NamedArgument k,
                              NamedArgument v) {
  return Binder(op, sequences).bind(tokens, k, v);
}

std::array<NamedArgument, 4> tensors_of(const Sequences& sequences) {
  return {{{"q_offsets", pointer_to(sequences.q_offsets)},
           {"kv_starts", pointer_to(sequences.kv_starts)},
           {"kv_lens", pointer_to(sequences.kv_lens)},
           {"page_table", pointer_to(sequences.page_table)}}};
}

AttentionView view_with_rank(const Tensor& tensor, int rank) {
  AttentionView view;
  // The address and strides of an empty tensor were not checked, and lead nowhere.
  if (is_empty(tensor)) return view;
  view.data = tensor.data();
  for (int axis = 0; axis < rank; ++axis) view.strides.at(axis) = broadcast_stride(tensor, rank - 1 - axis);
  return view;
}

}  // namespace samebit
