#include "engine/models/decoder.h"

namespace tilewright {

std::unique_ptr<Model> build_llama(Blueprint& blueprint, const ModelConfig& config) {
  return build_decoder(blueprint, config, uniform_attention(blueprint, config, usual_attention(blueprint, config)),
                       uniform_mlp(blueprint, config));
}

}  // namespace tilewright
