#pragma once

#include <nlohmann/json_fwd.hpp>

#include "text/tokenizer_config.h"
#include "text/tokenizer_file.h"

// What transformers' tokenizer classes make of a tokenizer.json and its settings.
namespace tilewright::text {

// A class's stages apply only to its own kind of vocabulary. DeepSeek's byte-level models name Llama's class, which
// would drop their spaces.
void replace_stages(nlohmann::json& tokenizer, const TokenizerConfig& config, bool is_byte_level);

// The settings' added tokens, BOS and end token.
void add_configured_tokens(TokenizerFile& file, const TokenizerConfig& config);

}  // namespace tilewright::text
