#pragma once

#include <optional>

#include "text/tokenizer_config.h"
#include "text/tokenizer_file.h"

// What transformers' tokenizer classes make of a tokenizer.json and its settings.
namespace tilewright::text {

// What takes the place of parts of the file. Each may be absent.
struct StageOverrides {
  JsonValue stages;  // an object like the file, with any of normalizer, pre_tokenizer and decoder
  std::optional<bool> byte_fallback, ignore_merges;
  std::optional<bool> last_add_prefix_space;  // of the last pre-tokenizer, if that is ByteLevel
};

// A class's stages apply only to its own kind of vocabulary. DeepSeek's byte-level models name Llama's class, which
// would drop their spaces.
StageOverrides stage_overrides(const TokenizerConfig& config, bool is_byte_level);

// The settings' added tokens, BOS and end token.
void add_configured_tokens(TokenizerFile& file, const TokenizerConfig& config);

}  // namespace tilewright::text
