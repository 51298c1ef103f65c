#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "contract/matmul.hpp"
#include "io/json.hpp"
#include "io/model.hpp"

namespace samebit {
namespace {

using nlohmann::json;
using Keys = std::initializer_list<const char*>;

/// Typed access to a config. Families spell one setting in several ways, so a getter takes each spelling.
class Config {
 public:
  Config(json values, std::filesystem::path path) : values_(std::move(values)), path_(std::move(path)) {
    // A multimodal model nests its language model.
    const json text = values_["text_config"];
    nested_ = text.is_object();
    if (!nested_) return;
    for (const auto& [key, value] : text.get_ref<const json::object_t&>()) {
      if (!value.is_null()) values_[key] = value;
    }
  }

  [[nodiscard]] bool nested() const { return nested_; }
  [[nodiscard]] bool has(Keys keys) const { return find(keys) != nullptr; }

  void fill_in(std::string_view defaults) {
    const json parsed = json::parse(defaults);
    for (const auto& [key, value] : parsed.get_ref<const json::object_t&>()) {
      if (!has({key.c_str()})) values_[key] = value;
    }
  }

  [[nodiscard]] std::int64_t size(Keys keys, std::optional<std::int64_t> fallback = std::nullopt) const {
    const char* key = find(keys);
    if (key == nullptr && fallback) return *fallback;
    if (key == nullptr) fail_in(path_, "the config has no {}", *keys.begin());
    const double value = values_[key].is_number() ? values_[key].get<double>() : 0;
    if (value < 1 || value > max_size || value != std::floor(value)) {
      refuse(key, fmt::format("a whole number from 1 to {}", max_size));
    }
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] bool flag(Keys keys, bool fallback) const {
    const char* key = find(keys);
    if (key != nullptr && !values_[key].is_boolean()) refuse(key, "true or false");
    return key == nullptr ? fallback : values_[key].get<bool>();
  }

  [[nodiscard]] std::string text(Keys keys) const {
    const char* key = find(keys);
    if (key != nullptr && !values_[key].is_string()) refuse(key, "a string");
    return key == nullptr ? "" : values_[key].get<std::string>();
  }

  [[nodiscard]] bool architecture_ends_with(std::string_view ending) const {
    const json names = values_.value("architectures", json());
    return std::any_of(names.begin(), names.end(),
                       [&](const json& name) { return name.is_string() && name.get<std::string>().ends_with(ending); });
  }

  [[nodiscard]] std::int64_t labels() const {
    return size({"num_labels"}, has({"id2label"}) ? std::max<std::int64_t>(values_["id2label"].size(), 1) : 2);
  }

  [[nodiscard]] bool has_key_containing(std::string_view part) const {
    const auto& object = values_.get_ref<const json::object_t&>();
    return std::any_of(object.begin(), object.end(), [&](const auto& entry) {
      return !entry.second.is_null() && entry.first.find(part) != std::string::npos;
    });
  }

 private:
  // Small enough that a product of three cannot overflow.
  static constexpr std::int64_t max_size = 2'000'000;

  [[nodiscard]] const char* find(Keys keys) const {
    const auto* key = std::find_if(
        keys.begin(), keys.end(), [&](const char* name) { return values_.contains(name) && !values_[name].is_null(); });
    return key == keys.end() ? nullptr : *key;
  }

  [[noreturn]] void refuse(const char* key, std::string_view expected) const {
    fail_in(path_, "{} is {}, and must be {}", key, values_[key].dump(-1, ' ', true).substr(0, 40), expected);
  }

  json values_;
  std::filesystem::path path_;
  bool nested_ = false;
};

enum Trait : unsigned {
  gated = 1U << 0,       ///< The feed-forward block has a gate beside its up projection.
  fused_qkv = 1U << 1,   ///< One layer gives queries, keys and values.
  fused_gate = 1U << 2,  ///< One layer gives the gate and the up projection.
  qkv_bias = 1U << 3,    ///< Unless the config says otherwise, as is the next.
  all_bias = 1U << 4,    ///< Every layer but the head has a bias.
  head_bias = 1U << 5,
  conv1d = 1U << 6,   ///< Weights are [K, N], the head's excepted.
  encoder = 1U << 7,  ///< It has a vocabulary head only if its architecture says so.
};

struct Family {
  std::string_view model_types;  ///< Each has a space on both sides.
  unsigned traits;
  std::string_view defaults = "{}";
  /// A nested config is saved without the values that equal its class's defaults.
  std::string_view nested_defaults = "{}";
};

constexpr std::array families{
    Family{" llama ", gated, "{}",
           R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
               "vocab_size": 32000})"},
    Family{" mistral ministral mixtral ", gated, R"({"num_key_value_heads": 8})",
           R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
               "vocab_size": 32000})"},
    Family{" cohere cohere2 granite olmo olmo2 qwen3_moe qwen3_vl_text smollm3 ", gated},
    Family{" qwen2 qwen2_moe qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text ", gated | qkv_bias},
    Family{" qwen3 ", gated, R"({"head_dim": 128})"},
    Family{" gemma ", gated, R"({"head_dim": 256})"},
    Family{" gemma2 gemma3_text ", gated, R"({"head_dim": 256, "num_key_value_heads": 4})",
           R"({"num_attention_heads": 8, "vocab_size": 262208})"},
    Family{" phi3 ", gated | fused_qkv | fused_gate},
    Family{" phi ", all_bias | head_bias},
    Family{" starcoder2 ", all_bias},
    Family{" gpt_neox ", fused_qkv | all_bias},
    Family{" gpt2 ", fused_qkv | all_bias | conv1d},
    Family{" bert camembert distilbert mpnet roberta xlm-roberta ", all_bias | head_bias | encoder},
};

/// Lists a transformer's linear layers under the names that Llama gives them.
class Transformer {
 public:
  Transformer(const Config& config, unsigned traits, DType dtype)
      : config_(config),
        traits_(traits),
        dtype_(dtype),
        hidden_(config.size({"hidden_size", "n_embd", "dim"})),
        blocks_(config.size({"num_hidden_layers", "n_layer", "n_layers"})) {
    attention();
    feed_forward();
    head();
  }

  [[nodiscard]] const Model& model() const { return model_; }

 private:
  [[nodiscard]] bool is(unsigned trait) const { return (traits_ & trait) != 0; }

  void add(const std::string& name, std::int64_t n, std::int64_t k, bool bias, std::int64_t per_block = 1) {
    model_.add({name, n, k, blocks_ * per_block, bias, !is(conv1d), dtype_});
  }

  void attention() {
    const std::int64_t heads = config_.size({"num_attention_heads", "n_head", "n_heads"});
    const std::int64_t head_dim = config_.size({"head_dim"}, hidden_ / heads);
    const std::int64_t queries = heads * head_dim;
    const std::int64_t kv_heads = config_.size({"num_key_value_heads"}, heads), keys = kv_heads * head_dim;
    model_.attention = {heads, kv_heads, head_dim, blocks_, !is(encoder)};
    const bool out_bias = config_.flag({"attention_bias", "use_bias"}, is(all_bias));
    const bool in_bias = config_.flag({"qkv_bias"}, out_bias || is(qkv_bias));
    if (is(fused_qkv)) {
      add("qkv_proj", queries + 2 * keys, hidden_, in_bias);
    } else {
      add("q_proj", queries, hidden_, in_bias);
      add("k_proj", keys, hidden_, in_bias);
      add("v_proj", keys, hidden_, in_bias);
    }
    add("o_proj", hidden_, queries, out_bias && !is(qkv_bias));
  }

  void mlp(const std::string& prefix, std::int64_t inner, std::int64_t per_block = 1) {
    const bool bias = config_.flag({"mlp_bias", "use_bias"}, is(all_bias));
    if (is(fused_gate)) {
      add(prefix + "gate_up_proj", 2 * inner, hidden_, bias, per_block);
    } else {
      if (is(gated)) add(prefix + "gate_proj", inner, hidden_, bias, per_block);
      add(prefix + "up_proj", inner, hidden_, bias, per_block);
    }
    add(prefix + "down_proj", hidden_, inner, bias, per_block);
  }

  void feed_forward() {
    if (is(conv1d)) return mlp("", config_.size({"n_inner"}, 4 * hidden_));
    if (!config_.has({"num_local_experts", "num_experts"})) {
      return mlp("", config_.size({"intermediate_size", "hidden_dim"}));
    }
    add("expert_router", config_.size({"num_local_experts", "num_experts"}), hidden_, false);
    // An expert counts as often as one token meets one.
    mlp("expert_", config_.size({"moe_intermediate_size", "intermediate_size"}), config_.size({"num_experts_per_tok"}));
    if (config_.has({"shared_expert_intermediate_size"})) {
      mlp("shared_expert_", config_.size({"shared_expert_intermediate_size"}));
    }
  }

  void head() {
    const auto add_head = [&](const std::string& name, std::int64_t n, bool bias) {
      model_.add({name, n, hidden_, 1, bias, true, dtype_});
    };
    if (config_.architecture_ends_with("Classification")) return add_head("classifier", config_.labels(), is(encoder));
    if (is(encoder) && !config_.architecture_ends_with("MaskedLM")) return;
    if (is(encoder)) add_head("head_transform", hidden_, true);
    add_head("lm_head", config_.size({"vocab_size"}), is(head_bias));
  }

  const Config& config_;
  unsigned traits_;
  DType dtype_;
  std::int64_t hidden_;
  std::int64_t blocks_;
  Model model_;
};

DType dtype_named(std::string_view name, const std::filesystem::path& path) {
  if (name.starts_with("torch.")) name.remove_prefix(6);
  if (name == "bfloat16") return DType::bf16;
  if (name == "float16") return DType::f16;
  if (name == "float32" || name.empty()) return DType::f32;
  fail(ErrorKind::unsupported, "{}: the model's type is {}; use float32, float16 or bfloat16", path.string(), name);
}

bool resembles_llama(const Config& config) {
  return config.has({"hidden_size"}) && config.has({"intermediate_size"}) && config.has({"num_attention_heads"}) &&
         (config.has({"num_key_value_heads", "rms_norm_eps"}) || !config.has({"model_type"})) &&
         !config.has_key_containing("expert") && !config.has_key_containing("lora_rank");
}

}  // namespace

ModelConfig read_model_config(const FileBytes& file) {
  Config config(parse_json_object(file), file.path);
  ModelConfig result{.model_type = config.text({"model_type"}), .quantized = config.has({"quantization_config"})};
  const auto* family = std::find_if(families.begin(), families.end(), [&](const Family& candidate) {
    return candidate.model_types.find(" " + result.model_type + " ") != std::string_view::npos;
  });
  if (family != families.end()) {
    result.fit = ModelConfig::Fit::known;
    config.fill_in(family->defaults);
    if (config.nested()) config.fill_in(family->nested_defaults);
  } else if (resembles_llama(config)) {
    result.fit = ModelConfig::Fit::guessed;
  } else {
    return result;
  }

  const std::string dtype = config.text({"dtype", "torch_dtype"});
  result.has_dtype = !dtype.empty();
  const unsigned traits = family != families.end() ? family->traits : gated;
  result.model = Transformer(config, traits, dtype_named(dtype, file.path)).model();
  for (const LinearLayer& layer : result.model.layers) {
    if (std::min(layer.n, layer.k) < 1 || std::max(layer.n, layer.k) > max_extent) {
      fail_in(file.path, "its sizes give {} the impossible shape [{}, {}]", layer.name, layer.n, layer.k);
    }
  }
  if (config.has({"vision_config", "audio_config"})) result.model.notes.emplace_back("only the language model is read");
  if (result.quantized) result.model.notes.emplace_back("the model is quantized; its layers are taken as unpacked");
  return result;
}

}  // namespace samebit
