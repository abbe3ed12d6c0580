#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/blueprint.h"
#include "engine/json_value.h"
#include "engine/model_files.h"
#include "engine/step.h"

namespace tilewright {

// Bounds on what config.json may say, far above any real model. They keep every product of sizes within 64 bits.
constexpr int64_t kMostLayers = 1024;
constexpr int64_t kMostHeads = 1024;
constexpr int64_t kLargestHead = 1024;
constexpr int64_t kLargestWidth = int64_t{1} << 22;

class Model {
 public:
  virtual ~Model() = default;
  // Launches one step, and gives the logits of step.sampled_rows. The same on every device.
  virtual Tensor forward(const Step& step) const = 0;
};

struct ModelConfig;

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  // Declares the model's needs in `blueprint`, or refuses by name a feature that it lacks.
  std::unique_ptr<Model> (*build)(Blueprint& blueprint, const ModelConfig& config);
};

// What config.json says for every family.
struct ModelConfig {
  // Throws `unsupported` for an unknown architecture or a quantised model.
  static ModelConfig read(ModelFiles& files);

  JsonValue json;
  const Family* family;
  DType dtype;  // fp16 for an fp16 checkpoint, or else bf16
  int64_t vocabulary;
  int64_t context;
};

// Those of config.json and of generation_config.json.
std::vector<TokenId> read_end_tokens(ModelFiles& files, const ModelConfig& config);

// One file for each family, and a row in model.cpp.
std::unique_ptr<Model> build_llama(Blueprint& blueprint, const ModelConfig& config);

}  // namespace tilewright
