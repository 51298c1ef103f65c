#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoint.hpp"

namespace samebit {

/// `count` layers that each compute x [M, K] times a weight, giving [M, N].
struct LinearLayer {
  std::string name;
  std::int64_t n = 0, k = 0;
  std::int64_t count = 1;
  bool bias = false;
  bool k_major = true;       ///< The weight is stored as [N, K]. GPT-2 stores [K, N].
  DType dtype = DType::f32;  ///< With packed weights, a guess at that of the activations.
  std::optional<WeightFormat> packed;

  bool operator==(const LinearLayer&) const = default;
};

/// `count` layers of self-attention.
struct AttentionLayers {
  std::int64_t heads = 0, kv_heads = 0, head_size = 0;
  std::int64_t count = 0;
  bool is_decoder = true;
};

struct Model {
  std::vector<LinearLayer> layers;           ///< No two have one shape.
  std::vector<std::string> notes;            ///< What was assumed or left out, for the user to see.
  std::optional<AttentionLayers> attention;  ///< Only a config tells of them.

  /// Joins the layer with one of the same shape, if there is one.
  void add(const LinearLayer& layer);
};

/// A Hugging Face `config.json`.
struct ModelConfig {
  enum class Fit : std::uint8_t {
    known,    ///< Its `model_type` is one whose layers we know.
    guessed,  ///< It only has the keys of a Llama.
    unknown,  ///< `model` is empty.
  };

  Model model;
  Fit fit = Fit::unknown;
  std::string model_type;
  bool has_dtype = false;  ///< If not, the layers are f32.
  bool quantized = false;
};

ModelConfig read_model_config(const FileBytes& file);

/// The layers that the shapes of a checkpoint's matrices show. Embeddings are left out, unless they serve as the head.
Model model_of_weights(const Checkpoint& weights);

/// Reads a model's folder, its `config.json`, or its checkpoint: safetensors, their index, or GGUF.
Model read_model(const std::filesystem::path& path);

/// Whether `path` is a folder, or by its extension or first bytes a file that `read_model` takes.
bool names_model(const std::filesystem::path& path);

inline constexpr std::string_view builtin_model_names = "llama-3-8b, smollm2-135m";
std::optional<Model> builtin_model(std::string_view name);

}  // namespace samebit
