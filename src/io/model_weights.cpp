#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "io/model.hpp"

namespace samebit {
namespace {

using Entry = StoredTensors::value_type;

bool mentions(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](auto part) { return name.find(part) != std::string_view::npos; });
}

/// GGUF stacks the matrices of a layer's experts.
bool is_matrix(const Entry& entry) {
  const Shape& shape = entry.second.shape;
  return shape.size() == (entry.first.ends_with("_exps.weight") ? 3 : 2) && element_count(shape) > 0;
}

bool is_head(const Entry& entry) {
  return is_matrix(entry) && (entry.first == "output.weight" ||
                              mentions(entry.first, {"lm_head.weight", "embed_out.", "proj_out.", "decoder.weight"}));
}

bool is_token_embedding(const Entry& entry) {
  return is_matrix(entry) &&
         (entry.first == "token_embd.weight" ||
          mentions(entry.first, {"embed_tokens.", "word_embeddings.", "tok_embeddings.", "wte.", "shared.weight"}));
}

bool is_lookup_table(const Entry& entry) {
  if (is_head(entry)) return false;
  return is_token_embedding(entry) || mentions(entry.first, {"embed", "_emb.", "wpe.", "relative_attention_bias",
                                                             "_embd.", "token_types.", "attn_rel_b.", "ssm_conv1d."});
}

// GPT-2's layers store [K, N]. Other models reuse the names for [N, K], but its fused attention gives it away.
bool is_conv1d_attention(const Entry& entry) {
  const Shape& shape = entry.second.shape;
  return is_matrix(entry) && mentions(entry.first, {"c_attn."}) && shape[1] == 3 * shape[0];
}

std::string_view without_suffix(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
}

/// `q_proj` of `model.layers.0.self_attn.q_proj.weight`
std::string short_name(std::string_view name) {
  name = without_suffix(name, ".weight");
  if (const std::size_t dot = name.find_last_not_of("0123456789"); dot < name.size() && name[dot] == '.') {
    name = name.substr(0, dot);
  }
  return std::string(name.substr(name.rfind('.') + 1));
}

/// Gathers layers, and what it had to leave out.
class ModelBuilder {
 public:
  void add(const std::string& name, const StoredTensor& stored, bool bias, bool k_major) {
    if (!stored.packed && !stored.real_dtype()) {
      ++left_out_;
      left_out_types_.insert(stored.type);
      return;
    }
    const std::int64_t rows = stored.shape.end()[-2];
    const std::int64_t cols = stored.shape.back();
    model_.add({name, k_major ? rows : cols, k_major ? cols : rows, stored.shape.size() == 3 ? stored.shape[0] : 1,
                bias, k_major, stored.real_dtype().value_or(DType::bf16), stored.packed});
  }

  Model finish() && {
    if (left_out_ > 0) {
      model_.notes.push_back(fmt::format("{} matrices are {}, which is not supported, and are left out", left_out_,
                                         fmt::join(left_out_types_, " or ")));
    }
    return std::move(model_);
  }

 private:
  Model model_;
  std::int64_t left_out_ = 0;
  std::set<std::string> left_out_types_;
};

// A decoder's head is its embedding. An encoder has one only if a bias as long as its vocabulary shows it.
void add_tied_head(ModelBuilder& model, const StoredTensors& entries) {
  const auto embedding = std::find_if(entries.begin(), entries.end(), is_token_embedding);
  if (embedding == entries.end()) return;
  const Shape& shape = embedding->second.shape;
  const bool bias = std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
    return entry.first.ends_with(".bias") && entry.second.shape == Shape{shape[0]};
  });
  const bool is_encoder =
      mentions(embedding->first, {"embeddings.word_embeddings."}) || entries.contains("token_types.weight");
  if (bias || !is_encoder) model.add("lm_head", embedding->second, bias, /*k_major=*/true);
}

}  // namespace

Model model_of_weights(const Checkpoint& weights) {
  const StoredTensors& entries = weights.entries();
  const auto any = [&](auto test) { return std::any_of(entries.begin(), entries.end(), test); };
  // Where names follow PyTorch's habit, the other matrices are masks, scales and tables.
  const bool named = any([](const Entry& entry) { return is_matrix(entry) && entry.first.ends_with("weight"); });
  const bool conv1d = any(is_conv1d_attention);

  ModelBuilder model;
  for (const Entry& entry : entries) {
    const auto& [name, stored] = entry;
    if (!is_matrix(entry) || is_lookup_table(entry) || (named && !name.ends_with("weight"))) continue;
    const bool k_major = !conv1d || stored.packed || !mentions(name, {"c_attn.", "c_proj.", "c_fc."});
    const bool bias = entries.contains(fmt::format("{}bias", without_suffix(name, "weight")));
    model.add(short_name(name), stored, bias, k_major);
  }
  if (!any(is_head)) add_tied_head(model, entries);
  return std::move(model).finish();
}

}  // namespace samebit
