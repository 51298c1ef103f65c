#include "io/model.hpp"

#include <algorithm>

#include "io/gguf.hpp"
#include "io/json.hpp"
#include "io/text_file.hpp"

namespace samebit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_shapes = 1024;
constexpr std::size_t max_name_length = 32;

constexpr std::string_view llama_3_8b = R"({
  "model_type": "llama", "dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336,
  "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256})";

constexpr std::string_view smollm2_135m = R"({
  "model_type": "llama", "dtype": "bfloat16", "hidden_size": 576, "intermediate_size": 1536,
  "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152})";

void join_name(std::string& names, const std::string& name) {
  if (names.ends_with("...") || (" " + names + " ").find(" " + name + " ") != std::string::npos) return;
  names += " " + (names.size() + name.size() < max_name_length ? name : "...");
}

Model read_weights(const fs::path& path) {
  Model model = model_of_weights(Checkpoint(path));
  if (model.layers.empty())
    fail_in(path,
            "the checkpoint holds no linear layer: no matrix of f32, f16, bf16 or a packed format that samebit reads");
  return model;
}

// Also takes each layer's type from the weights if the config names none.
void match_weights(ModelConfig& config, const fs::path& folder) {
  const Checkpoint weights(folder);
  if (config.quantized) return;
  for (LinearLayer& layer : config.model.layers) {
    const Shape shape = layer.k_major ? Shape{layer.n, layer.k} : Shape{layer.k, layer.n};
    const auto found = std::find_if(weights.entries().begin(), weights.entries().end(),
                                    [&](const auto& entry) { return entry.second.shape == shape; });
    if (found != weights.entries().end()) {
      if (!config.has_dtype) layer.dtype = found->second.real_dtype().value_or(layer.dtype);
    } else if (layer.name.find("expert") == std::string::npos) {  // Experts may be stacked in one tensor.
      fail_in(folder, "config.json gives {} the shape {}, which no weight has; name config.json or the checkpoint",
              layer.name, shape_text(shape));
    }
  }
}

Model read_configured(const fs::path& file, bool with_weights) {
  ModelConfig config = read_model_config(as_utf8(map_file(file), max_json_bytes));
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (config.fit == ModelConfig::Fit::known) {
    if (with_weights) match_weights(config, folder);
    return config.model;
  }
  if (holds_safetensors(folder) && (with_weights || !config.model_type.empty())) return read_weights(folder);
  const std::string why = config.model_type.empty() ? "there is no model_type"
                                                    : fmt::format("model_type '{}' is unknown", config.model_type);
  if (config.fit == ModelConfig::Fit::unknown) {
    fail(ErrorKind::unsupported, "{}: {}; name the model's safetensors checkpoint instead", file.string(), why);
  }
  config.model.notes.push_back(why + ", so the layers are taken to be a Llama's");
  return config.model;
}

}  // namespace

void Model::add(const LinearLayer& layer) {
  const auto same = std::find_if(layers.begin(), layers.end(), [&](LinearLayer other) {
    other.name = layer.name;
    other.count = layer.count;
    return other == layer;
  });
  if (same != layers.end()) {
    same->count += layer.count;
    join_name(same->name, layer.name);
  } else if (layers.size() < max_shapes) {
    layers.push_back(layer);
  } else {
    fail(ErrorKind::unsupported, "the model has more than {} different shapes of layer", max_shapes);
  }
}

Model read_model(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    if (fs::exists(path / "config.json", error)) return read_configured(path / "config.json", holds_safetensors(path));
    if (!holds_safetensors(path))
      fail_in(path, "the folder holds neither config.json nor a .safetensors file; name a GGUF file itself");
    return read_weights(path);
  }
  if (extension_of(path) == ".json" && !path.string().ends_with(".index.json")) return read_configured(path, false);
  return read_weights(path);
}

bool names_model(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) || extension_of(path) == ".safetensors" || extension_of(path) == ".json" ||
         extension_of(path) == ".gguf" || (fs::is_regular_file(path, error) && is_gguf(map_file(path)));
}

std::optional<Model> builtin_model(std::string_view name) {
  if (name == "llama-3-8b") return read_model_config({name, llama_3_8b}).model;
  if (name == "smollm2-135m") return read_model_config({name, smollm2_135m}).model;
  return std::nullopt;
}

}  // namespace samebit
