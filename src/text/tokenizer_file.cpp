#include "text/tokenizer_file.h"

#include <algorithm>
#include <limits>

#include "support/error.h"
#include "support/strings.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer_classes.h"
#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace tilewright::text {
namespace {

std::string read_replacement(const JsonValue& value) {
  std::string text = value.text();
  if (text.size() > kLongestReplacement) {
    value.refuse(fmt::format("that is past the limit of {} bytes", kLongestReplacement), ErrorKind::unsupported);
  }
  return text;
}

TokenId read_id(const JsonValue& id) {
  return static_cast<TokenId>(id.integer(0, std::numeric_limits<TokenId>::max()));
}

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorKind::unsupported, "the {} {} is not supported", what, in_quotes(name));
}

// Appends the components of a stage, whose Sequence lists them under `list_key`.
void flatten(const JsonValue& component, const char* list_key, std::vector<JsonValue>& flat) {
  if (!component) return;
  if (component["type"].text() == "Sequence") {
    const JsonValue list = component[list_key];
    for (size_t i = 0; i < list.size(); ++i) flatten(list.item(i), list_key, flat);
    return;
  }
  if (flat.size() == kMaxComponents) {
    component.refuse(fmt::format("that is past the limit of {} components", kMaxComponents), ErrorKind::unsupported);
  }
  flat.push_back(component);
}

std::vector<JsonValue> components(const JsonValue& stage, const char* list_key) {
  std::vector<JsonValue> flat;
  flatten(stage, list_key, flat);
  return flat;
}

Pattern read_pattern(const JsonValue& component) {
  const JsonValue pattern = component["pattern"];
  return pattern["Regex"] ? Pattern::regex(pattern["Regex"].text()) : Pattern::literal(pattern["String"].text());
}

Normalizer read_normalizer(const JsonValue& component) {
  const std::string type = component["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.composed = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
    return [form](std::string_view text) { return to_normal_form(text, form); };
  }
  if (type == "Prepend") {
    return [prefix = read_replacement(component["prepend"])](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type != "Replace") refuse("normalizer", type);
  return [pattern = read_pattern(component), content = read_replacement(component["content"])](std::string_view text) {
    return pattern.replace_all(text, content);
  };
}

SplitBehavior read_behavior(const std::string& name) {
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  refuse("Split behavior", name);
}

PrependScheme read_prepend_scheme(const JsonValue& metaspace) {
  // Older files have only add_prefix_space.
  if (!metaspace["add_prefix_space"].flag_or(true)) return PrependScheme::never;
  const std::string name = metaspace["prepend_scheme"].text_or("always");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  refuse("prepend_scheme", name);
}

PreTokenizer read_pre_tokenizer(const JsonValue& component, std::optional<bool> add_prefix_space) {
  const std::string type = component["type"].text();
  if (type == "Split") {
    return split_pre_tokenizer(read_pattern(component), read_behavior(component["behavior"].text()),
                               component["invert"].flag_or(false));
  }
  if (type == "Digits") return digits_pre_tokenizer(component["individual_digits"].flag_or(false));
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizer(add_prefix_space.value_or(component["add_prefix_space"].flag_or(false)),
                                    component["use_regex"].flag_or(true));
  }
  if (type != "Metaspace") refuse("pre-tokenizer", type);
  return metaspace_pre_tokenizer(read_replacement(component["replacement"]), read_prepend_scheme(component),
                                 component["split"].flag_or(true));
}

// A merge is ["a", "b"], or "a b" in older files.
void read_merge(const JsonValue& merge, Bpe& bpe) {
  if (merge.is_list() && merge.size() == 2) return bpe.add_merge(merge.item(0).text(), merge.item(1).text());
  const std::string text = merge.is_text() ? merge.text() : "";
  const std::vector<std::string_view> halves = split(text, ' ');
  if (halves.size() != 2) merge.refuse("expected a pair of tokens");
  bpe.add_merge(halves[0], halves[1]);
}

Bpe read_model(const JsonValue& model, const StageOverrides& overrides) {
  if (model["type"].text_or("BPE") != "BPE") refuse("model", model["type"].text());
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const JsonValue value = model[option];
    const bool is_off = value.is_text() ? value.text().empty() : !value || (value.is_number() && value.number() == 0);
    if (!is_off) refuse("BPE option", option);
  }
  Vocabulary vocabulary;
  const JsonValue ids = model["vocab"];
  for (const std::string& token : ids.keys()) vocabulary.emplace(token, read_id(ids[token]));
  BpeOptions options{.fuse_unknown = model["fuse_unk"].flag_or(false),
                     .byte_fallback = overrides.byte_fallback.value_or(model["byte_fallback"].flag_or(false)),
                     .ignore_merges = overrides.ignore_merges.value_or(model["ignore_merges"].flag_or(false))};
  if (model["unk_token"]) options.unknown_token = model["unk_token"].text();

  Bpe bpe(std::move(vocabulary), std::move(options));
  const JsonValue merges = model["merges"];
  for (size_t i = 0; i < merges.size(); ++i) read_merge(merges.item(i), bpe);
  return bpe;
}

AddedToken read_added_token(const JsonValue& token) {
  return {.id = read_id(token["id"]),
          .content = token["content"].text(),
          .special = token["special"].flag_or(false),
          .normalized = token["normalized"].flag_or(false),
          .single_word = token["single_word"].flag_or(false),
          .strips_left = token["lstrip"].flag_or(false),
          .strips_right = token["rstrip"].flag_or(false)};
}

void read_post_processor(const JsonValue& component, TokenizerFile& file) {
  const std::string type = component["type"].text();
  if (type == "ByteLevel") return;  // it changes only offsets
  if (type != "TemplateProcessing") refuse("post-processor", type);
  std::vector<TokenId> before;
  int texts = 0;
  const JsonValue parts = component["single"];
  for (size_t i = 0; i < parts.size(); ++i) {
    const JsonValue part = parts.item(i);
    if (part["Sequence"]) {
      ++texts;
      continue;
    }
    const JsonValue ids = component["special_tokens"][part["SpecialToken"]["id"].text()]["ids"];
    for (size_t j = 0; j < ids.size(); ++j) (texts == 0 ? before : file.ids_after).push_back(read_id(ids.item(j)));
    if (before.size() + file.ids_before.size() + file.ids_after.size() > kMaxSurroundingIds) {
      fail(ErrorKind::unsupported, "the post_processor is past the limit of {} added ids", kMaxSurroundingIds);
    }
  }
  if (texts != 1)
    fail(ErrorKind::unsupported, "a TemplateProcessing that holds the text {} times is not supported", texts);
  file.ids_before.insert(file.ids_before.begin(), before.begin(), before.end());
}

void read_token_decoder(const JsonValue& component, Decoding& decoding) {
  const std::string type = component["type"].text();
  if (type == "ByteLevel") {
    decoding.steps.emplace_back(
        [](const std::string& token, bool) { return from_byte_alphabet(token).value_or(token); });
  } else if (type == "ByteFallback") {
    decoding.replaces_each_byte = true;
    decoding.steps.emplace_back([](const std::string& token, bool) {
      const auto byte = byte_of_fallback_token(token);
      return byte ? std::string(1, *byte) : token;
    });
  } else if (type == "Replace") {
    decoding.steps.emplace_back(
        [replace = read_normalizer(component)](const std::string& token, bool) { return replace(token); });
  } else if (type == "Metaspace") {
    const bool prepended = read_prepend_scheme(component) != PrependScheme::never;
    decoding.steps.emplace_back([marker = Pattern::literal(component["replacement"].text()), prepended](
                                    const std::string& token, bool is_first) {
      return marker.replace_all(token, is_first && prepended ? "" : " ");
    });
  } else {
    refuse("decoder", type);
  }
}

int read_spaces_to_strip(const JsonValue& strip, bool fused) {
  if (!fused || strip["content"].text() != " " || strip["stop"].number() != 0) {
    fail(ErrorKind::unsupported, "the decoder 'Strip' is supported only for leading spaces, after 'Fuse'");
  }
  return std::min<int64_t>(strip["start"].integer(0, std::numeric_limits<int64_t>::max()),
                           std::numeric_limits<int16_t>::max());
}

Decoding read_decoding(const std::vector<JsonValue>& decoders) {
  if (decoders.empty()) fail(ErrorKind::unsupported, "a tokenizer with no decoder is not supported");
  Decoding decoding;
  bool fused = false;
  std::string last_for_tokens;  // later steps would need whole characters, or the whole text
  for (const JsonValue& decoder : decoders) {
    const std::string type = decoder["type"].text();
    if (type == "Strip") {
      decoding.leading_spaces_to_strip += read_spaces_to_strip(decoder, fused);
    } else if (type != "Fuse") {
      read_token_decoder(decoder, decoding);
      if (!last_for_tokens.empty()) {
        fail(ErrorKind::unsupported, "the decoder '{}' is not supported after '{}'", type, last_for_tokens);
      }
    }
    fused = fused || type == "Fuse" || type == "ByteLevel";
    if (fused || type == "ByteFallback") last_for_tokens = type;
  }
  return decoding;
}

}  // namespace

TokenizerFile parse_tokenizer_file(const JsonValue& json, const TokenizerConfig& config) {
  const auto is_byte_level = [](const JsonValue& decoder) { return decoder["type"].text() == "ByteLevel"; };
  const StageOverrides overrides =
      stage_overrides(config, std::ranges::any_of(components(json["decoder"], "decoders"), is_byte_level));
  const auto stage = [&](const char* key, const char* list_key) {
    return components(overrides.stages[key].or_else(json[key]), list_key);
  };
  TokenizerFile file{.model = read_model(json["model"], overrides)};
  const JsonValue added = json["added_tokens"];
  for (size_t i = 0; added && i < added.size(); ++i) file.added_tokens.push_back(read_added_token(added.item(i)));
  for (const JsonValue& part : stage("normalizer", "normalizers")) file.normalizers.push_back(read_normalizer(part));
  const std::vector<JsonValue> pre_tokenizers = stage("pre_tokenizer", "pretokenizers");
  for (const JsonValue& part : pre_tokenizers) {
    const bool is_last = &part == &pre_tokenizers.back();
    file.pre_tokenizers.push_back(read_pre_tokenizer(part, is_last ? overrides.last_add_prefix_space : std::nullopt));
  }
  for (const JsonValue& part : stage("post_processor", "processors")) read_post_processor(part, file);
  file.decoding = read_decoding(stage("decoder", "decoders"));
  add_configured_tokens(file, config);
  return file;
}

}  // namespace tilewright::text
