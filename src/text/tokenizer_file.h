#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/json/value.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/pre_tokenizers.h"
#include "text/tokenizer_config.h"

namespace tilewright::text {

using Normalizer = std::function<std::string(std::string_view)>;

// The file's decoders, in a form that can run a token at a time.
struct Decoding {
  // Applied in turn, they make a token's spelling into its bytes.
  std::vector<std::function<std::string(const std::string& token, bool is_first)>> steps;
  int leading_spaces_to_strip = 0;
  // Whether a broken character gives one U+FFFD for each of its bytes, or one in all.
  bool replaces_each_byte = false;
};

// The stages of a tokenizer.json, in the order that they run, with every Sequence flattened.
struct TokenizerFile {
  std::vector<AddedToken> added_tokens;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  Bpe model;
  std::vector<TokenId> ids_before;  // what the post-processor puts around a text
  std::vector<TokenId> ids_after;
  Decoding decoding;
  bool splits_special_tokens = false;  // in a text they are then mere characters
  std::optional<TokenId> end_token;
};

// Only a FieldError names the file.
TokenizerFile parse_tokenizer_file(const JsonValue& json, const TokenizerConfig& config);

}  // namespace tilewright::text
