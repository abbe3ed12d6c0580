#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/deployment.h"
#include "engine/models/family.h"
#include "engine/run/model_builder.h"
#include "engine/run/step.h"
#include "hub/model_files.h"
#include "support/json/value.h"
#include "text/tokenizer.h"

namespace tilewright {

// Bounds on what config.json may say, far above any real model. They keep every product of sizes within 64 bits.
constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kLargestHead = 1024;
constexpr int64_t kLargestWidth = int64_t{1} << 22;

class Model {
 public:
  virtual ~Model() = default;
  // Launches one step, and gives the logits of step.logits_indices. The same on every device.
  virtual Tensor forward(const Step& step) const = 0;
  // The logits of any rows of the last step, at most the limits' logit_rows. They take the place of those before. All
  // ranks call it together, and `group_rows` has each attention group's count of rows.
  virtual Tensor logits_of(const Step& step, Range rows, std::span<const int64_t> group_rows) const = 0;
};

// What config.json says for every family.
struct ModelConfig {
  // `overrides` is a JSON object that changes keys of config.json. Throws `unsupported` for an unknown architecture or
  // quantisation.
  static ModelConfig read(ModelFiles& files, const PrecisionOptions& options = {}, const JsonValue& overrides = {});
  // For a model that will answer prompts. Throws if it has a tokenizer that can't be used.
  static ModelConfig read_with_tokenizer(ModelFiles& files, const Deployment& deployment);

  bool has_tied_head() const { return embedding_module == head_module; }
  // Like "model.norm" for "norm".
  std::string module(std::string_view name) const { return fmt::format("{}.{}", family.names.body, name); }
  // Like "model.layers.3".
  std::string layer(int64_t index) const { return module(fmt::format("{}.{}", family.names.layers, index)); }

  JsonValue whole;
  JsonValue json;  // the part that describes the language model, with the family's defaults
  Family family;
  Precision precision;
  int64_t vocabulary, context, layers, hidden;
  float epsilon;
  std::string embedding_module, head_module;  // whose weights serve as the embedding and as the LM head
  std::optional<Tokenizer> tokenizer;
  std::optional<TensorShapes> fused_experts;  // the tensors that hold all experts of a layer, once they have been seen
};

// Where the tokenizer and the chat template are. Empty if they are among the model's own files.
std::optional<ModelFiles> other_tokenizer_files(const ModelFiles& model, const Deployment& deployment);

// The tensors show where the language model is, which of its matrices aren't quantised, and how it stores experts.
// Where config.json ties the head, they decide, as in transformers: a stored head that differs from the embedding is
// used, and one that is stored alone serves as both.
ModelConfig with_stored_tensors(ModelConfig config, ModelFiles& files);

// Declares the language model's needs, and that the encoders of a multimodal model are not needed.
std::unique_ptr<Model> build_model(ModelBuilder& builder, const ModelConfig& config);

// Those of config.json, of generation_config.json and of the tokenizer.
std::vector<TokenId> read_eos_tokens(ModelFiles& files, const ModelConfig& config);

}  // namespace tilewright
