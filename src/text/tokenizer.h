#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

using TokenId = int32_t;

// Whether encoding adds the post-processor's tokens, such as BOS. A rendered chat already holds its own.
enum class AddSpecialTokens { no, yes };

struct DecodeOptions {
  bool keep_special_tokens = false;
  // The ids follow earlier text, so a leading space is real and not the one that encoding put in front.
  bool continues_text = false;
};

// A BPE tokenizer in the format of Hugging Face's tokenizer.json. It is immutable, cheap to copy and thread-safe.
class Tokenizer {
 public:
  // Throws `invalid_input` for a damaged file, and `unsupported` for a component that it names.
  static Tokenizer load(const std::filesystem::path& tokenizer_json);
  // A model's tokenizer.json, or else its tiktoken.model, with the settings of the files beside it, as transformers'
  // AutoTokenizer reads them.
  static Tokenizer load_folder(const std::filesystem::path& model_folder);

  // Throws `invalid_input` unless `text` is UTF-8. Added tokens in the text, special or not, get their own ids.
  std::vector<TokenId> encode(std::string_view text, AddSpecialTokens add_special_tokens) const;

  // What `id` adds to a text, which may be part of a character. A special token is spelled out.
  std::string bytes_of(TokenId id) const;

  // Whether decoding leaves it out, unless asked to keep it.
  bool is_special(TokenId id) const;

  // The eos_token of those settings.
  std::optional<TokenId> end_token() const;

 private:
  friend class StreamDecoder;
  struct Pipeline;

  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline);

  std::shared_ptr<const Pipeline> pipeline_;
};

// Decodes a token at a time. Every piece is whole UTF-8: stray bytes become U+FFFD. An id with no token, as in a padded
// vocabulary, gives no text.
class StreamDecoder {
 public:
  explicit StreamDecoder(Tokenizer tokenizer, DecodeOptions options = {});

  // The text that `id` completes, which may be none.
  std::string push(TokenId id);
  // What was held back for a character that never came.
  std::string finish();

 private:
  std::string release(bool at_end);

  Tokenizer tokenizer_;
  bool keep_special_tokens_;
  bool at_first_token_;
  int spaces_to_strip_;
  std::string held_;
};

}  // namespace tilewright
