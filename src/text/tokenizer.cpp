#include "text/tokenizer.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "support/field_error.h"
#include "support/files.h"
#include "support/strings.h"
#include "text/tiktoken_file.h"
#include "text/tokenizer_file.h"
#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace tilewright {
namespace {

// Components that each lengthen the text would together do so exponentially.
void check_growth(std::string_view stage, size_t before, size_t after) {
  if (after <= text::kMaxGrowth * before + text::kLongestReplacement) return;
  fail(ErrorKind::unsupported, "the tokenizer's {} lengthens the text past the limit of {} times", stage,
       text::kMaxGrowth);
}

template <class Pipeline>
std::shared_ptr<const Pipeline> pipeline_from(const std::filesystem::path& path, const auto& parse) {
  try {
    return std::make_shared<const Pipeline>(parse());
  } catch (const FieldError&) {
    throw;  // it names the file
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", printable(path.string()), error.what());
  }
}

template <class Pipeline>
std::shared_ptr<const Pipeline> read_pipeline(const std::filesystem::path& path, const text::TokenizerConfig& config) {
  const JsonValue json = JsonValue::read(path);
  return pipeline_from<Pipeline>(path, [&] { return text::parse_tokenizer_file(json, config); });
}

}  // namespace

struct Tokenizer::Pipeline {
  struct Token {
    std::string spelling;
    bool special;
  };

  explicit Pipeline(text::TokenizerFile stages) : file(std::move(stages)) {
    for (const auto& [spelling, id] : file.model.vocabulary()) tokens[id] = {spelling, false};
    for (const text::AddedToken& added : file.added_tokens) {
      const std::string spelling = added.normalized ? normalize(added.content) : added.content;
      if (!added.special || !file.splits_special_tokens) {
        (added.normalized ? in_normalized_text : in_raw_text).add(spelling, added);
      }
      tokens[added.id] = {spelling, added.special};
    }
  }

  std::string normalize(std::string_view raw) const {
    std::string normalized(raw);
    for (const text::Normalizer& normalizer : file.normalizers) {
      normalized = normalizer(normalized);
      check_growth("normalizer", raw.size(), normalized.size());
    }
    return normalized;
  }

  void encode_words(text::Word stretch, std::vector<TokenId>& ids) const {
    const size_t original_bytes = stretch.text.size();
    std::vector<text::Word> words;
    words.push_back(std::move(stretch));
    for (const text::PreTokenizer& pre_tokenizer : file.pre_tokenizers) {
      for (const text::Word& word : std::exchange(words, {})) pre_tokenizer(word, words);
      size_t bytes = 0;
      for (const text::Word& word : words) bytes += word.text.size();
      check_growth("pre_tokenizer", original_bytes, bytes);
    }
    for (const text::Word& word : words) file.model.encode(word.text, ids);
  }

  void normalize_and_encode(std::string_view raw, bool starts_text, std::vector<TokenId>& ids) const {
    const std::string normalized = normalize(raw);
    for (const text::Segment& segment : in_normalized_text.split(normalized)) {
      if (segment.id) {
        ids.push_back(*segment.id);
      } else {
        encode_words({std::string(segment.text), starts_text && segment.text.data() == normalized.data()}, ids);
      }
    }
  }

  std::string bytes_of(const Token& token, bool starts_text) const {
    std::string bytes = token.spelling;
    for (const auto& step : file.decoding.steps) {
      bytes = step(bytes, starts_text);
      check_growth("decoder", token.spelling.size(), bytes.size());
    }
    return bytes;
  }

  text::TokenizerFile file;
  text::AddedTokenFinder in_raw_text;
  text::AddedTokenFinder in_normalized_text;
  std::unordered_map<TokenId, Token> tokens;
};

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  return Tokenizer(read_pipeline<Pipeline>(tokenizer_json, {}));
}

Tokenizer Tokenizer::load_folder(const std::filesystem::path& model_folder) {
  const text::TokenizerConfig config = text::TokenizerConfig::read(model_folder);
  const std::filesystem::path json = model_folder / "tokenizer.json", tiktoken = model_folder / "tiktoken.model";
  if (text::is_present(json) || !text::is_present(tiktoken)) return Tokenizer(read_pipeline<Pipeline>(json, config));
  const std::string lines = read_text_file(tiktoken, text::kLargestTiktokenFile);
  return Tokenizer(pipeline_from<Pipeline>(tiktoken, [&] { return text::parse_tiktoken_file(lines, config); }));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, AddSpecialTokens add_special_tokens) const {
  if (const auto offset = text::find_invalid_utf8(text)) {
    fail(ErrorKind::invalid_input, "the text is not UTF-8: byte {} is 0x{:02x}", *offset,
         static_cast<unsigned char>(text[*offset]));
  }
  std::vector<TokenId> ids;
  for (const text::Segment& segment : pipeline_->in_raw_text.split(text)) {
    if (segment.id) {
      ids.push_back(*segment.id);
    } else {
      pipeline_->normalize_and_encode(segment.text, segment.text.data() == text.data(), ids);
    }
  }
  if (add_special_tokens == AddSpecialTokens::yes) {
    const text::TokenizerFile& file = pipeline_->file;
    ids.insert(ids.begin(), file.ids_before.begin(), file.ids_before.end());
    ids.insert(ids.end(), file.ids_after.begin(), file.ids_after.end());
  }
  return ids;
}

std::string Tokenizer::bytes_of(TokenId id) const {
  const auto token = pipeline_->tokens.find(id);
  return token == pipeline_->tokens.end() ? "" : pipeline_->bytes_of(token->second, false);
}

bool Tokenizer::is_special(TokenId id) const {
  const auto token = pipeline_->tokens.find(id);
  return token != pipeline_->tokens.end() && token->second.special;
}

std::optional<TokenId> Tokenizer::end_token() const { return pipeline_->file.end_token; }

StreamDecoder::StreamDecoder(Tokenizer tokenizer, DecodeOptions options)
    : tokenizer_(std::move(tokenizer)),
      keep_special_tokens_(options.keep_special_tokens),
      at_first_token_(!options.continues_text),
      spaces_to_strip_(options.continues_text ? 0 : tokenizer_.pipeline_->file.decoding.leading_spaces_to_strip) {}

std::string StreamDecoder::push(TokenId id) {
  const Tokenizer::Pipeline& pipeline = *tokenizer_.pipeline_;
  const auto token = pipeline.tokens.find(id);
  if (token == pipeline.tokens.end() || (token->second.special && !keep_special_tokens_)) return "";

  const std::string bytes = pipeline.bytes_of(token->second, at_first_token_);
  at_first_token_ = false;
  for (const char byte : bytes) {
    if (byte == ' ' && spaces_to_strip_ > 0) {
      --spaces_to_strip_;
    } else {
      spaces_to_strip_ = 0;
      held_ += byte;
    }
  }
  return release(false);
}

std::string StreamDecoder::finish() { return release(true); }

std::string StreamDecoder::release(bool at_end) {
  using Kind = text::Utf8Prefix::Kind;
  const bool replaces_each_byte = tokenizer_.pipeline_->file.decoding.replaces_each_byte;
  std::string released;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const auto [kind, bytes] = text::scan_utf8(rest);
    if (kind == Kind::cut_short && !at_end) break;
    released += kind == Kind::character ? rest.substr(0, bytes) : "\ufffd";
    rest.remove_prefix(kind != Kind::character && replaces_each_byte ? 1 : bytes);
  }
  held_.erase(0, held_.size() - rest.size());
  return released;
}

}  // namespace tilewright
