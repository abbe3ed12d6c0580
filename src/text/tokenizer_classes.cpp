#include "text/tokenizer_classes.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright::text {
namespace {

using Json = nlohmann::json;

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kTekkenWords = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                                     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                                     R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

Json words_as_bytes(const char* pattern, bool add_prefix_space) {
  const Json words = {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}};
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space}, {"use_regex", false}};
  return {{"type", "Sequence"}, {"pretokenizers", {words, bytes}}};
}

void rebuild_as_llama(Json& tokenizer, const TokenizerConfig& config) {
  const bool prefixes = config.add_prefix_space.value_or(true);
  // `legacy` puts a space after every added token too.
  const char* scheme = config.legacy ? "always" : "first";
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", prefixes ? scheme : "never"}, {"split", false}};
  tokenizer["model"]["byte_fallback"] = true;
  tokenizer["model"]["ignore_merges"] = false;
  tokenizer["decoder"] = Json::parse(R"({"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]})");
  if (!prefixes) return;
  tokenizer["decoder"]["decoders"].push_back({{"type", "Strip"}, {"content", " "}, {"start", 1U}, {"stop", 0U}});
}

void rebuild_as_qwen2(Json& tokenizer, const TokenizerConfig& config) {
  tokenizer["normalizer"] = {{"type", "NFC"}};
  tokenizer["pre_tokenizer"] = words_as_bytes(kQwenWords, config.add_prefix_space.value_or(false));
  tokenizer["model"]["ignore_merges"] = false;
}

// GPT-2's class would drop the other pre-tokenizers too, but a model such as SmolLM was trained with them.
void set_prefix_space(Json& stage, bool add_prefix_space) {
  if (!stage.is_object()) return;
  const auto list = stage.find("pretokenizers");
  Json& last = list != stage.end() && list->is_array() && !list->empty() ? list->back() : stage;
  if (last.is_object() && last["type"] == "ByteLevel") last["add_prefix_space"] = add_prefix_space;
}

}  // namespace

void replace_stages(Json& tokenizer, const TokenizerConfig& config, bool is_byte_level) {
  if (!is_byte_level) {
    if (config.tokenizer_class == TokenizerClass::llama) rebuild_as_llama(tokenizer, config);
  } else if (config.tokenizer_class == TokenizerClass::qwen2) {
    rebuild_as_qwen2(tokenizer, config);
  } else if (config.tokenizer_class == TokenizerClass::gpt2) {
    set_prefix_space(tokenizer["pre_tokenizer"], config.add_prefix_space.value_or(false));
  } else if (config.fix_mistral_regex) {
    tokenizer["pre_tokenizer"] = words_as_bytes(kTekkenWords, false);
  }
}

void add_configured_tokens(TokenizerFile& file, const TokenizerConfig& config) {
  std::vector<AddedToken>& tokens = file.added_tokens;
  std::unordered_map<std::string, size_t> places;
  int64_t next_id = std::ssize(file.model.vocabulary());
  for (size_t place = 0; place < tokens.size(); ++place) {
    places[tokens[place].content] = place;
    next_id = std::max(next_id, int64_t{tokens[place].id} + 1);
  }
  for (AddedToken token : config.added_tokens) {
    if (token.content.empty()) continue;
    const TokenId listed_id = token.id;
    const auto [place, is_new] = places.try_emplace(token.content, tokens.size());
    if (!is_new) {
      token.id = tokens[place->second].id;
      if (listed_id != TokenizerConfig::kNoId && config.has_token_list) tokens[place->second] = token;
      continue;
    }
    const std::optional<TokenId> known = file.model.find(token.content);
    const int64_t id = known ? *known : next_id++;
    token.id = static_cast<TokenId>(id);
    if (token.id != id || (listed_id != TokenizerConfig::kNoId && listed_id != id)) {
      fail(ErrorKind::invalid_input, "the added token {} would get the id {}, which the files beside it don't give it",
           in_quotes(token.content), id);
    }
    tokens.push_back(token);
  }

  const auto id_of = [&](const char* name) -> std::optional<TokenId> {
    const auto named = config.named_tokens.find(name);
    if (named == config.named_tokens.end() || named->second.empty()) return std::nullopt;
    return tokens[places.at(named->second)].id;
  };
  file.end_token = id_of("eos_token");
  file.splits_special_tokens = config.split_special_tokens;
  // transformers 5 drops this setting, and with it the BOS of DeepSeek's prompts.
  if (const auto bos = id_of("bos_token"); bos && config.add_bos_token) {
    std::erase(file.ids_before, *bos);
    if (*config.add_bos_token) file.ids_before.insert(file.ids_before.begin(), *bos);
  }
}

}  // namespace tilewright::text
