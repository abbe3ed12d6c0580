#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace tilewright::grammar {

// A bit for each token.
using Mask = std::span<uint32_t>;
constexpr int kMaskBits = 32;

inline void allow(Mask mask, TokenId id) { mask[id / kMaskBits] |= uint32_t{1} << id % kMaskBits; }

// Tokens by their bytes. Nodes lie in depth-first order, so a walk only moves forwards.
struct Trie {
  struct Node {
    uint32_t next;   // the first node that is not below this one
    TokenId token;   // or -1. Of tokens with the same bytes, each has a node.
    uint16_t depth;  // how many bytes come before its own
    uint8_t byte;
  };

  std::vector<Node> nodes;
};

// A model's tokens, arranged for finding all that a grammar allows. It is immutable.
class Vocabulary {
 public:
  // A longer token is never allowed.
  static constexpr size_t kLongestToken = 1024;
  static constexpr int32_t kLongestPlainToken = 16;

  // `size` is the model's, which may be above or below the tokenizer's.
  Vocabulary(const Tokenizer& tokenizer, int64_t size, std::vector<TokenId> eos_tokens);

  int64_t size() const { return size_; }
  int64_t mask_words() const { return (size_ + kMaskBits - 1) / kMaskBits; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::vector<TokenId>& eos_tokens() const { return eos_tokens_; }
  bool is_eos(TokenId id) const;
  // Empty for a token that adds no text: a special one, or an id that only pads the vocabulary.
  std::string text_of(TokenId id) const;

  // These have the tokens that add text.
  const Trie& all() const { return all_; }
  const Trie& single_bytes() const { return single_bytes_; }
  // Most tokens are plain: a few whole characters that a JSON string takes as they are. Within a string those need no
  // walk. This gives the ones of at most so many characters.
  std::span<const uint32_t> plain(int32_t characters) const;
  const Trie& not_plain() const { return not_plain_; }

 private:
  Tokenizer tokenizer_;
  int64_t size_;
  std::vector<TokenId> eos_tokens_;
  Trie all_, single_bytes_, not_plain_;
  std::vector<std::vector<uint32_t>> plain_;
};

}  // namespace tilewright::grammar
