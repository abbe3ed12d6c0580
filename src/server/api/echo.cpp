#include "server/api/echo.h"

#include <algorithm>

#include "text/unicode.h"

namespace tilewright::server {
namespace {

// Encoding adds no more than this before a text.
constexpr size_t kMaxAddedBytes = 256;

Echo decode(const std::vector<TokenId>& ids, const Tokenizer& tokenizer) {
  Echo echo;
  const auto append = [&](const std::string& piece) {
    echo.text += piece;
    echo.characters += text::count_characters(piece);
  };
  StreamDecoder decoder(tokenizer, {.keep_special_tokens = true});
  for (const TokenId id : ids) {
    echo.offsets.push_back(echo.characters);
    append(decoder.push(id));
  }
  append(decoder.finish());
  return echo;
}

// Those of BOS and its like, which encoding put before `original`.
int64_t added_characters(std::string_view decoded, std::string_view original) {
  const size_t start = decoded.rfind(original, kMaxAddedBytes);
  return start == std::string_view::npos ? 0 : text::count_characters(decoded.substr(0, start));
}

}  // namespace

Echo echo_of(const Prompt& prompt, const std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer) return {.offsets = std::vector<int64_t>(prompt.ids.size())};
  Echo echo = decode(prompt.ids, *tokenizer);
  if (!prompt.text) return echo;
  const int64_t added = added_characters(echo.text, *prompt.text);
  echo.text = *prompt.text;
  echo.characters = text::count_characters(echo.text);
  for (int64_t& offset : echo.offsets) offset = std::clamp<int64_t>(offset - added, 0, echo.characters);
  return echo;
}

}  // namespace tilewright::server
