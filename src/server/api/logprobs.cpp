#include "server/api/logprobs.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "text/unicode.h"

namespace tilewright::server {
namespace {

JsonObject chat_entry(TokenId id, float logprob, const TokenNames& names) {
  const std::string bytes = names.bytes(id);
  JsonObject entry;
  entry.add("token", names.name(id)).add("logprob", finite_logprob(logprob));
  return entry.add("bytes", std::vector<unsigned char>(bytes.begin(), bytes.end()));
}

}  // namespace

double finite_logprob(float logprob) {
  constexpr double kImpossible = -9999;
  return std::isfinite(logprob) ? logprob : kImpossible;
}

std::vector<TokenId> ids_of(std::span<const SampledToken> tokens) {
  std::vector<TokenId> ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(), &SampledToken::id);
  return ids;
}

std::string TokenNames::name(TokenId id) const {
  std::string spelled = as_ids_ ? "" : bytes(id);
  if (spelled.empty()) return fmt::format("token_id:{}", id);
  if (!text::find_invalid_utf8(spelled)) return spelled;
  std::string escaped = "bytes:";
  for (const unsigned char byte : spelled) escaped += fmt::format("\\x{:02x}", byte);
  return escaped;
}

void CompletionLogprobs::add_unscored(TokenId id, int64_t offset) {
  tokens_.push_back(names_->name(id));
  logprobs_.emplace_back();
  top_.emplace_back();
  offsets_.push_back(offset);
}

void CompletionLogprobs::add(const SampledToken& token, int64_t offset) {
  add_unscored(token.id, offset);
  logprobs_.back() = finite_logprob(token.logprob);
  // The chosen token is always listed. Two ids can have one text, as a letter and its byte do; the likelier one stays.
  JsonObject& top = top_.back().emplace();
  std::vector<std::string> listed;
  const auto list = [&](TokenId id, float logprob) {
    std::string name = names_->name(id);
    if (std::ranges::find(listed, name) != listed.end()) return;
    top.add(name, finite_logprob(logprob));
    listed.push_back(std::move(name));
  };
  for (const auto& [id, logprob] : token.top) list(id, logprob);
  list(token.id, token.logprob);
}

JsonObject CompletionLogprobs::json() const {
  JsonObject json;
  json.add("tokens", tokens_).add("token_logprobs", logprobs_);
  return json.add("top_logprobs", top_).add("text_offset", offsets_);
}

JsonObject chat_logprobs(std::span<const SampledToken> tokens, const TokenNames& names) {
  std::vector<JsonObject> content;
  for (const SampledToken& token : tokens) {
    std::vector<JsonObject> top;
    top.reserve(token.top.size());
    for (const auto& [id, logprob] : token.top) top.push_back(chat_entry(id, logprob, names));
    content.push_back(chat_entry(token.id, token.logprob, names).add("top_logprobs", top));
  }
  return JsonObject().add("content", content);
}

}  // namespace tilewright::server
