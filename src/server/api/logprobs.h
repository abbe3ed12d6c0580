#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/schedule/request.h"
#include "support/json/object.h"

namespace tilewright::server {

// JSON has no infinity, so an impossible token gets -9999, as from OpenAI.
double finite_logprob(float logprob);

std::vector<TokenId> ids_of(std::span<const SampledToken> tokens);

// Names single tokens, so that two with other bytes have other names:
//
//   " the"            its text
//   "bytes:\xe2\x80"  for one that is no whole UTF-8
//   "token_id:15"     with no tokenizer or no text, or where the client asks for ids
class TokenNames {
 public:
  TokenNames(std::optional<Tokenizer> tokenizer, bool as_ids) : tokenizer_(std::move(tokenizer)), as_ids_(as_ids) {}

  std::string name(TokenId id) const;
  std::string bytes(TokenId id) const { return tokenizer_ ? tokenizer_->bytes_of(id) : ""; }

 private:
  std::optional<Tokenizer> tokenizer_;
  bool as_ids_;
};

// The `logprobs` of a completion: four lists, with an entry for each token.
class CompletionLogprobs {
 public:
  // `names` must outlive this.
  explicit CompletionLogprobs(const TokenNames& names) : names_(&names) {}

  // For a prompt's first token, which nothing predicts.
  void add_unscored(TokenId id, int64_t offset);
  void add(const SampledToken& token, int64_t offset);
  JsonObject json() const;

 private:
  const TokenNames* names_;
  std::vector<std::string> tokens_;
  std::vector<std::optional<double>> logprobs_;
  std::vector<std::optional<JsonObject>> top_;
  std::vector<int64_t> offsets_;
};

// The `logprobs` of a chat's choice.
JsonObject chat_logprobs(std::span<const SampledToken> tokens, const TokenNames& names);

}  // namespace tilewright::server
