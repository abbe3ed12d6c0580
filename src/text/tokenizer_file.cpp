#include "text/tokenizer_file.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/json/limits.h"
#include "support/strings.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer_classes.h"
#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace tilewright::text {
namespace {

using Json = nlohmann::json;

// Null if absent.
const Json& field(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const Json& required(const Json& object, const char* key, Json::value_t type) {
  const Json& value = field(object, key);
  if (value.type() != type) {
    const auto* component = field(object, "type").get_ptr<const std::string*>();
    fail(ErrorKind::invalid_input, "{}{} is missing or is not a JSON {}",
         component ? "in " + in_quotes(*component) + ", " : "", in_quotes(key), Json(type).type_name());
  }
  return value;
}

const std::string& string_of(const Json& object, const char* key) {
  return required(object, key, Json::value_t::string).get_ref<const std::string&>();
}

const std::string& replacement_of(const Json& component, const char* key) {
  const std::string& text = string_of(component, key);
  if (text.size() > kLongestReplacement) {
    fail(ErrorKind::unsupported, "the {} {} is past the limit of {} bytes", key, in_quotes(text), kLongestReplacement);
  }
  return text;
}

const Json& array_of(const Json& object, const char* key) { return required(object, key, Json::value_t::array); }

bool flag_of(const Json& object, const char* key, bool otherwise = false) {
  return field(object, key).is_null() ? otherwise : required(object, key, Json::value_t::boolean).get<bool>();
}

TokenId to_id(const Json& id, std::string_view token) {
  if (!id.is_number_unsigned() || id.get<uint64_t>() > std::numeric_limits<TokenId>::max()) {
    fail(ErrorKind::invalid_input, "the id of {} is not an integer from 0 to 2^31 - 1", in_quotes(token));
  }
  return id.get<TokenId>();
}

[[noreturn]] void refuse(std::string_view what, std::string_view name) {
  fail(ErrorKind::unsupported, "the {} {} is not supported", what, in_quotes(name));
}

// The components of one stage, whose Sequence lists them under `list_key`.
std::vector<const Json*> components(const Json& file, const char* stage, const char* list_key) {
  std::vector<const Json*> flat;
  std::vector<const Json*> pending{&field(file, stage)};
  while (!pending.empty()) {
    const Json& component = *pending.back();
    pending.pop_back();
    if (component.is_null()) continue;
    if (!field(component, "type").is_string())
      fail(ErrorKind::invalid_input, "a component of the {} has no type", stage);
    if (string_of(component, "type") != "Sequence") {
      flat.push_back(&component);
      continue;
    }
    const Json& list = array_of(component, list_key);
    for (size_t i = list.size(); i > 0; --i) pending.push_back(&list[i - 1]);
  }
  if (flat.size() > kMaxComponents) {
    fail(ErrorKind::unsupported, "the {} is past the limit of {} components", stage, kMaxComponents);
  }
  return flat;
}

Pattern read_pattern(const Json& component) {
  const Json& pattern = required(component, "pattern", Json::value_t::object);
  if (pattern.contains("Regex")) return Pattern::regex(string_of(pattern, "Regex"));
  return Pattern::literal(string_of(pattern, "String"));
}

Normalizer read_normalizer(const Json& component) {
  const std::string& type = string_of(component, "type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.composed = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
    return [form](std::string_view text) { return to_normal_form(text, form); };
  }
  if (type == "Prepend") {
    return [prefix = replacement_of(component, "prepend")](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type != "Replace") refuse("normalizer", type);
  return [pattern = read_pattern(component), content = replacement_of(component, "content")](std::string_view text) {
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

PrependScheme read_prepend_scheme(const Json& metaspace) {
  // Older files have only add_prefix_space.
  if (!flag_of(metaspace, "add_prefix_space", true)) return PrependScheme::never;
  if (!metaspace.contains("prepend_scheme")) return PrependScheme::always;
  const std::string& name = string_of(metaspace, "prepend_scheme");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  refuse("prepend_scheme", name);
}

PreTokenizer read_pre_tokenizer(const Json& component) {
  const std::string& type = string_of(component, "type");
  if (type == "Split") {
    return split_pre_tokenizer(read_pattern(component), read_behavior(string_of(component, "behavior")),
                               flag_of(component, "invert"));
  }
  if (type == "Digits") return digits_pre_tokenizer(flag_of(component, "individual_digits"));
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizer(flag_of(component, "add_prefix_space"), flag_of(component, "use_regex", true));
  }
  if (type != "Metaspace") refuse("pre-tokenizer", type);
  return metaspace_pre_tokenizer(replacement_of(component, "replacement"), read_prepend_scheme(component),
                                 flag_of(component, "split", true));
}

// A merge is ["a", "b"], or "a b" in older files.
std::vector<std::string_view> halves_of(const Json& merge) {
  if (merge.is_string()) return split(merge.get_ref<const std::string&>(), ' ');
  if (!merge.is_array() || merge.size() != 2 || !merge[0].is_string() || !merge[1].is_string()) return {};
  return {merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()};
}

Bpe read_model(const Json& model) {
  if (model.contains("type") && string_of(model, "type") != "BPE") refuse("model", string_of(model, "type"));
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = field(model, option);
    const bool is_off = value.is_string() ? string_of(model, option).empty() : value.is_null() || value == 0;
    if (!is_off) refuse("BPE option", option);
  }
  Vocabulary vocabulary;
  for (const auto& [token, id] : required(model, "vocab", Json::value_t::object).get_ref<const Json::object_t&>()) {
    vocabulary.emplace(token, to_id(id, token));
  }
  BpeOptions options{.fuse_unknown = flag_of(model, "fuse_unk"),
                     .byte_fallback = flag_of(model, "byte_fallback"),
                     .ignore_merges = flag_of(model, "ignore_merges")};
  if (!field(model, "unk_token").is_null()) options.unknown_token = string_of(model, "unk_token");

  Bpe bpe(std::move(vocabulary), std::move(options));
  const Json& merges = array_of(model, "merges");
  for (size_t i = 0; i < merges.size(); ++i) {
    const std::vector<std::string_view> halves = halves_of(merges[i]);
    if (halves.size() != 2) fail(ErrorKind::invalid_input, "merge {} is not a pair of tokens", i);
    bpe.add_merge(halves[0], halves[1]);
  }
  return bpe;
}

AddedToken read_added_token(const Json& token) {
  const std::string& content = string_of(token, "content");
  return {.id = to_id(field(token, "id"), content),
          .content = content,
          .special = flag_of(token, "special"),
          .normalized = flag_of(token, "normalized"),
          .single_word = flag_of(token, "single_word"),
          .strips_left = flag_of(token, "lstrip"),
          .strips_right = flag_of(token, "rstrip")};
}

void read_post_processor(const Json& component, TokenizerFile& file) {
  const std::string& type = string_of(component, "type");
  if (type == "ByteLevel") return;  // it changes only offsets
  if (type != "TemplateProcessing") refuse("post-processor", type);
  std::vector<TokenId> before;
  int texts = 0;
  for (const Json& piece : array_of(component, "single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string& name = string_of(field(piece, "SpecialToken"), "id");
    const Json& token = required(field(component, "special_tokens"), name.c_str(), Json::value_t::object);
    for (const Json& id : array_of(token, "ids")) (texts == 0 ? before : file.ids_after).push_back(to_id(id, name));
    if (before.size() + file.ids_before.size() + file.ids_after.size() > kMaxSurroundingIds) {
      fail(ErrorKind::unsupported, "the post_processor is past the limit of {} added ids", kMaxSurroundingIds);
    }
  }
  if (texts != 1)
    fail(ErrorKind::unsupported, "a TemplateProcessing that holds the text {} times is not supported", texts);
  file.ids_before.insert(file.ids_before.begin(), before.begin(), before.end());
}

void read_token_decoder(const Json& component, Decoding& decoding) {
  const std::string& type = string_of(component, "type");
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
    decoding.steps.emplace_back([marker = Pattern::literal(string_of(component, "replacement")), prepended](
                                    const std::string& token, bool is_first) {
      return marker.replace_all(token, is_first && prepended ? "" : " ");
    });
  } else {
    refuse("decoder", type);
  }
}

int read_spaces_to_strip(const Json& strip, bool fused) {
  const Json& start = field(strip, "start");
  if (!fused || string_of(strip, "content") != " " || field(strip, "stop") != 0 || !start.is_number_unsigned()) {
    fail(ErrorKind::unsupported, "the decoder 'Strip' is supported only for leading spaces, after 'Fuse'");
  }
  return std::min<uint64_t>(start.get<uint64_t>(), std::numeric_limits<int16_t>::max());
}

Decoding read_decoding(const std::vector<const Json*>& decoders) {
  if (decoders.empty()) fail(ErrorKind::unsupported, "a tokenizer with no decoder is not supported");
  Decoding decoding;
  bool fused = false;
  std::string last_for_tokens;  // later steps would need whole characters, or the whole text
  for (const Json* decoder : decoders) {
    const std::string& type = string_of(*decoder, "type");
    if (type == "Strip") {
      decoding.leading_spaces_to_strip += read_spaces_to_strip(*decoder, fused);
    } else if (type != "Fuse") {
      read_token_decoder(*decoder, decoding);
      if (!last_for_tokens.empty()) {
        fail(ErrorKind::unsupported, "the decoder '{}' is not supported after '{}'", type, last_for_tokens);
      }
    }
    fused = fused || type == "Fuse" || type == "ByteLevel";
    if (fused || type == "ByteFallback") last_for_tokens = type;
  }
  return decoding;
}

TokenizerFile read_stages(const Json& json) {
  TokenizerFile file{.model = read_model(required(json, "model", Json::value_t::object))};
  if (json.contains("added_tokens")) {
    for (const Json& token : array_of(json, "added_tokens")) file.added_tokens.push_back(read_added_token(token));
  }
  for (const Json* part : components(json, "normalizer", "normalizers"))
    file.normalizers.push_back(read_normalizer(*part));
  for (const Json* part : components(json, "pre_tokenizer", "pretokenizers")) {
    file.pre_tokenizers.push_back(read_pre_tokenizer(*part));
  }
  for (const Json* part : components(json, "post_processor", "processors")) read_post_processor(*part, file);
  file.decoding = read_decoding(components(json, "decoder", "decoders"));
  return file;
}

}  // namespace

TokenizerFile parse_tokenizer_file(std::string_view json, const TokenizerConfig& config) {
  try {
    Json stages = Json::parse(json);
    const auto is_byte_level = [](const Json* decoder) { return string_of(*decoder, "type") == "ByteLevel"; };
    required(stages, "model", Json::value_t::object);
    replace_stages(stages, config, std::ranges::any_of(components(stages, "decoder", "decoders"), is_byte_level));
    TokenizerFile file = read_stages(stages);
    add_configured_tokens(file, config);
    return file;
  } catch (const Json::exception& error) {
    fail(ErrorKind::invalid_input, "not valid JSON: {}", json_error_reason(error.what(), json));
  }
}

}  // namespace tilewright::text
