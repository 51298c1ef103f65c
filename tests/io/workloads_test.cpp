#include "io/io_test.hpp"
#include "io/model.hpp"
#include "io/sample_files.hpp"
#include "io/settings.hpp"

namespace samebit {
namespace {

using Models = InFolder;

/// `COUNT*NxK`, then `+` for a bias and `'` for weights stored [K, N].
std::string outline(const Model& model) {
  std::string text;
  for (const LinearLayer& layer : model.layers) {
    text += fmt::format("{}{}*{}x{}{}{}", text.empty() ? "" : " ", layer.count, layer.n, layer.k, layer.bias ? "+" : "",
                        layer.k_major ? "" : "'");
  }
  return text;
}

Model configured(const std::string& text) { return read_model_config({"config.json", text}).model; }

std::string small(std::string_view more) {
  return fmt::format(R"({{"hidden_size": 8, "intermediate_size": 20, "num_hidden_layers": 3,
                          "num_attention_heads": 4, "vocab_size": 50, {}}})",
                     more);
}

std::string checkpoint(const std::vector<std::pair<std::string, Shape>>& tensors) {
  std::string header;
  std::int64_t end = 0;
  for (const auto& [name, shape] : tensors) {
    const std::int64_t begin = std::exchange(end, end + 2 * *element_count(shape));
    header += fmt::format(R"({}"{}":{{"dtype":"F16","shape":{},"data_offsets":[{},{}]}})", header.empty() ? "{" : ",",
                          name, shape_text(shape), begin, end);
  }
  return safetensors_bytes(header + "}", std::string(end, '\0'));
}

std::string outline_of_weights(const std::vector<std::pair<std::string, Shape>>& tensors) {
  return outline(model_of_weights(Checkpoint(own_bytes("file", checkpoint(tensors)))));
}

TEST(BuiltinModels, HaveThePublishedShapes) {
  EXPECT_EQ(outline(*builtin_model("llama-3-8b")),
            "64*4096x4096 64*1024x4096 64*14336x4096 32*4096x14336 1*128256x4096");
  EXPECT_EQ(outline(*builtin_model("smollm2-135m")), "60*576x576 60*192x576 60*1536x576 30*576x1536 1*49152x576");
  EXPECT_EQ(builtin_model("smollm2-135m")->layers[1].name, "k_proj v_proj");
  EXPECT_EQ(builtin_model("smollm2-135m")->layers[1].dtype, DType::bf16);
  EXPECT_FALSE(builtin_model("llama"));
}

TEST(ModelConfig, FollowsEachFamily) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("model_type": "llama", "head_dim": null)", "12*8x8 6*20x8 3*8x20 1*50x8"},
      {R"("model_type": "llama", "mlp_bias": true)", "12*8x8 6*20x8+ 3*8x20+ 1*50x8"},
      {R"("model_type": "qwen2", "num_key_value_heads": 1)", "3*8x8+ 6*2x8+ 3*8x8 6*20x8 3*8x20 1*50x8"},
      {R"("model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 6)",
       "3*24x8 6*12x8 3*8x24 6*20x8 3*8x20 1*50x8"},
      {R"("model_type": "gemma", "num_key_value_heads": 1)", "3*1024x8 6*256x8 3*8x1024 6*20x8 3*8x20 1*50x8"},
      {R"("model_type": "phi3", "num_key_value_heads": 2)", "3*16x8 3*8x8 3*40x8 3*8x20 1*50x8"},
      {R"("model_type": "phi")", "12*8x8+ 3*20x8+ 3*8x20+ 1*50x8+"},
      {R"("model_type": "mixtral", "num_key_value_heads": 4, "num_local_experts": 7, "num_experts_per_tok": 2)",
       "12*8x8 3*7x8 12*20x8 6*8x20 1*50x8"},
      {R"("model_type": "bert")", "12*8x8+ 3*20x8+ 3*8x20+"},
      {R"("model_type": "bert", "architectures": ["BertForMaskedLM"])", "13*8x8+ 3*20x8+ 3*8x20+ 1*50x8+"},
      {R"("model_type": "bert", "architectures": ["BertForTokenClassification"], "id2label": {"0": "O"})",
       "12*8x8+ 3*20x8+ 3*8x20+ 1*1x8+"},
  };
  for (const auto& [more, expected] : cases) EXPECT_EQ(outline(configured(small(more))), expected) << more;
  EXPECT_EQ(outline(configured(R"({"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 2, "vocab_size": 50})")),
            "2*24x8+' 2*8x8+' 2*32x8+' 2*8x32+' 1*50x8");
}

TEST(ModelConfig, ANestedLanguageModelTakesItsClassDefaultsAndTheOuterType) {
  const Model model = configured(R"({"model_type": "gemma3", "torch_dtype": "bfloat16", "vision_config": {},
      "text_config": {"model_type": "gemma3_text", "torch_dtype": null, "hidden_size": 2560, "intermediate_size": 10240,
                      "num_hidden_layers": 34}})");
  EXPECT_EQ(outline(model), "34*2048x2560 68*1024x2560 34*2560x2048 68*10240x2560 34*2560x10240 1*262208x2560");
  EXPECT_EQ(model.layers[0].dtype, DType::bf16);
  EXPECT_EQ(model.notes.size(), 1);
}

TEST(ModelConfig, IsReadAsEditorsAndPythonSaveIt) {
  const std::string plain = small(R"("model_type": "llama", "dtype": "float16")");
  const std::string python = small(R"("model_type": "llama", "torch_dtype": "float16", "limit": [NaN, -Infinity])");
  for (const std::string& text : {"\xEF\xBB\xBF" + plain, "\r\n" + plain + "\r\n", python}) {
    EXPECT_TRUE(configured(text).layers == configured(plain).layers) << text;
  }
  EXPECT_TRUE(refused([] { configured("\xFF\xFE{"); }, "UTF-16"));
}

TEST(ModelConfig, NamesTheKeyThatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("head_dim": 0)", "head_dim is 0"},
      {R"("head_dim": "64")", "head_dim is \"64\""},
      {R"("head_dim": 1e30)", "whole number"},
      {R"("head_dim": 2000000, "num_key_value_heads": 2000000)", "impossible shape"},
      {R"("mlp_bias": "yes")", "true or false"},
      {R"("dtype": "float64")", "type is float64"},
      {R"("vocab_size": 60)", "'vocab_size' appears twice"},
  };
  for (const auto& test : cases) {
    EXPECT_TRUE(refused([&] { configured(small(R"("model_type": "llama", )" + test.first)); }, test.second));
  }
  EXPECT_TRUE(refused([] { configured(R"({"model_type": "llama"})"); }, "no hidden_size"));
  EXPECT_TRUE(refused([] { configured("[]"); }, "expected a JSON object"));
}

TEST(ModelWeights, AnEmbeddingCountsOnlyAsATiedHead) {
  std::vector<std::pair<std::string, Shape>> tensors{{"embed_tokens.weight", {50, 8}}, {"layers.0.fc.bias", {20}},
                                                     {"layers.0.fc.weight", {20, 8}},  {"layers.0.mask", {4, 4}},
                                                     {"layers.0.norm.weight", {8}},    {"layers.1.fc.bias", {20}},
                                                     {"layers.1.fc.weight", {20, 8}},  {"pos_embed.weight", {9, 8}}};
  EXPECT_EQ(outline_of_weights(tensors), "2*20x8+ 1*50x8");
  tensors.push_back({"lm_head.weight", {52, 8}});
  EXPECT_EQ(outline_of_weights(tensors), "2*20x8+ 1*52x8");

  tensors = {{"embeddings.word_embeddings.weight", {50, 8}}, {"dense.weight", {20, 8}}};
  EXPECT_EQ(outline_of_weights(tensors), "1*20x8");
  tensors.push_back({"cls.predictions.bias", {50}});
  EXPECT_EQ(outline_of_weights(tensors), "1*20x8 1*50x8+");
}

TEST(ModelWeights, Conv1dIsToldFromLinearLayersOfTheSameNames) {
  EXPECT_EQ(outline_of_weights({{"h.0.c_attn.weight", {8, 24}}, {"h.0.c_fc.weight", {8, 32}}}), "1*24x8' 1*32x8'");
  EXPECT_EQ(outline_of_weights({{"h.0.c_attn.weight", {12, 8}}, {"h.0.c_fc.weight", {32, 8}}}), "1*12x8 1*32x8");
}

TEST_F(Models, AnUnknownConfigFallsBackOnTheWeights) {
  const auto config = write("config.json", R"({"model_type": "novel"})");
  EXPECT_TRUE(refused([&] { read_model(folder); }, "model_type 'novel' is unknown"));
  write("config.json", small(R"("model_type": "novel", "num_key_value_heads": 4)"));
  EXPECT_NE(read_model(folder).notes.at(0).find("taken to be a Llama's"), std::string::npos);

  write("model.safetensors", checkpoint({{"w", {5, 6}}}));
  EXPECT_EQ(outline(read_model(folder)), "1*5x6");
  EXPECT_EQ(outline(read_model(config)), "1*5x6");
}

TEST_F(Models, AFolderIsRefusedIfItsWeightsDisagreeWithItsConfig) {
  const auto config = write("config.json", small(R"("model_type": "llama")"));
  const std::string sound = checkpoint({{"q", {8, 8}}, {"up", {20, 8}}, {"down", {8, 20}}, {"embed", {50, 8}}});
  write("model.safetensors", sound);
  EXPECT_EQ(read_model(folder).layers[0].dtype, DType::f16);

  write("model.safetensors", checkpoint({{"q", {8, 8}}}));
  EXPECT_TRUE(refused([&] { read_model(folder); }, "[20, 8], which no weight has"));
  write("model.safetensors", sound.substr(0, sound.size() - 1));
  EXPECT_TRUE(refused([&] { read_model(folder); }, "truncated"));
  EXPECT_EQ(read_model(config).layers.size(), 4);
}

TEST_F(Models, OtherFilesAreNamed) {
  EXPECT_TRUE(refused([&] { read_model(folder); }, "neither config.json nor"));
  EXPECT_TRUE(refused([&] { read_model(write("model.gguf", "GGUF....")); }, "GGUF"));
  EXPECT_TRUE(refused([&] { read_model(write("a.safetensors", checkpoint({{"x", {3}}}))); }, "no linear layer"));
}

TEST(Problem, GivesTypedValues) {
  const Settings settings = parse_problem("matmul: m = +16, alpha=-1e-3,trans_b=true,dtype=b,");
  EXPECT_EQ(settings.op(), "matmul");
  EXPECT_EQ(settings.integer("m", 1, 16), 16);
  EXPECT_EQ(settings.real("alpha"), -1e-3F);
  EXPECT_EQ(settings.flag("trans_b"), true);
  EXPECT_EQ(settings.choice("dtype", {"a", "b"}), 1);
  EXPECT_EQ(settings.integer("n", 1, 16), std::nullopt);
}

TEST(Problem, NamesWhatIsWrong) {
  EXPECT_TRUE(refused([] { parse_problem("m=1"); }, "not a problem"));
  EXPECT_TRUE(refused([] { parse_problem("op:m"); }, "'m' is not NAME=VALUE"));
  EXPECT_TRUE(refused([] { parse_problem("op:m=1,m=1"); }, "'m' is given twice"));
  EXPECT_TRUE(refused([] { parse_problem("op:q=1").require_known({"m", "n", "k"}); }, "'q'; use m, n or k"));
  for (const std::string value : {"0", "10", "1.5", "4k", "0x4", "+-1", "99999999999999999999"}) {
    EXPECT_TRUE(refused([&] { std::ignore = parse_problem("op:m=" + value).integer("m", 1, 9); }, "from 1 to 9"));
  }
  EXPECT_TRUE(refused([] { std::ignore = parse_problem("op:x=1e39").real("x"); }, "range of f32"));
  EXPECT_TRUE(refused([] { std::ignore = parse_problem("op:x=2").flag("x"); }, "0 or 1"));
}

}  // namespace
}  // namespace samebit
