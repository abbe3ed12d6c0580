#include "server/chat_formats.h"

#include <cctype>

namespace tilewright::server {
namespace {

constexpr std::string_view kNoParser = "none";

bool has_name(std::string_view source, std::string_view name) {
  const auto is_in_name = [&](size_t at) {
    return at < source.size() && (std::isalnum(static_cast<unsigned char>(source[at])) != 0 || source[at] == '_');
  };
  for (size_t at = source.find(name); at != std::string_view::npos; at = source.find(name, at + 1)) {
    if ((at == 0 || !is_in_name(at - 1)) && !is_in_name(at + name.size())) return true;
  }
  return false;
}

std::vector<TokenId> special_tokens_in(const std::vector<std::string_view>& markers, const Tokenizer& tokenizer) {
  std::vector<TokenId> special;
  for (const std::string_view marker : markers) {
    for (const TokenId id : tokenizer.encode(marker, AddSpecialTokens::no)) {
      StreamDecoder decoder(tokenizer, {.continues_text = true});
      const std::string text = decoder.push(id);
      if (text.empty() && decoder.finish().empty()) special.push_back(id);
    }
  }
  return special;
}

}  // namespace

void ParserNames::check() const {
  if (reasoning && reasoning != kNoParser) reasoning_format_named(*reasoning);
  if (tool_calls) call_format_named(*tool_calls);
}

ChatFormats ChatFormats::of(const ChatTemplate& chat, const Tokenizer& tokenizer, const ParserNames& names) {
  const std::string& source = chat.source();
  ChatFormats formats{.template_lists_tools = has_name(source, "tools"),
                      .template_writes_calls = has_name(source, "tool_calls")};
  if (names.reasoning != kNoParser) {
    formats.reasoning = names.reasoning ? &reasoning_format_named(*names.reasoning) : reasoning_format_of(source);
  }
  formats.calls = names.tool_calls ? &call_format_named(*names.tool_calls) : call_format_of(source);
  if (formats.calls == nullptr && !formats.template_lists_tools && !formats.template_writes_calls) {
    formats.calls = &call_format_named("hermes");
  }
  if (formats.reasoning != nullptr)
    formats.reasoning_tokens = special_tokens_in(markers_of(*formats.reasoning), tokenizer);
  if (formats.calls != nullptr) formats.call_tokens = special_tokens_in(markers_of(*formats.calls), tokenizer);
  return formats;
}

}  // namespace tilewright::server
