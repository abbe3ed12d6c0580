#include "text/grammar/vocabulary.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "text/unicode.h"

namespace tilewright::grammar {
namespace {

// Takes tokens in the order of their bytes.
class TrieBuilder {
 public:
  void add(std::string_view bytes, TokenId token) {
    const auto shared = static_cast<size_t>(std::ranges::mismatch(bytes, last_).in1 - bytes.begin());
    close(std::min(shared, bytes.size() - 1));
    while (open_.size() < bytes.size()) {
      trie_.nodes.push_back({0, -1, static_cast<uint16_t>(open_.size()), static_cast<uint8_t>(bytes[open_.size()])});
      open_.push_back(trie_.nodes.size() - 1);
    }
    trie_.nodes.back().token = token;
    last_ = bytes;
  }

  Trie finish() {
    close(0);
    return std::move(trie_);
  }

 private:
  void close(size_t depth) {
    for (; open_.size() > depth; open_.pop_back()) trie_.nodes[open_.back()].next = trie_.nodes.size();
  }

  Trie trie_;
  std::vector<size_t> open_;  // the nodes of `last_`
  std::string_view last_;
};

std::optional<int64_t> plain_characters(std::string_view bytes) {
  const auto is_escaped = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
  if (std::ranges::any_of(bytes, is_escaped) || text::find_invalid_utf8(bytes)) return std::nullopt;
  const int64_t characters = text::count_characters(bytes);
  return characters <= Vocabulary::kLongestPlainToken ? std::optional(characters) : std::nullopt;
}

}  // namespace

Vocabulary::Vocabulary(const Tokenizer& tokenizer, int64_t size, std::vector<TokenId> eos_tokens)
    : tokenizer_(tokenizer),
      size_(size),
      eos_tokens_(std::move(eos_tokens)),
      plain_(kLongestPlainToken + 1, std::vector<uint32_t>(mask_words())) {
  std::erase_if(eos_tokens_, [size](TokenId id) { return id < 0 || id >= size; });
  std::vector<std::pair<std::string, TokenId>> tokens;
  for (TokenId id = 0; id < size; ++id) {
    if (std::string bytes = text_of(id); !bytes.empty()) tokens.emplace_back(std::move(bytes), id);
  }
  std::ranges::sort(tokens);

  TrieBuilder all, single_bytes, not_plain;
  for (const auto& [bytes, id] : tokens) {
    all.add(bytes, id);
    if (bytes.size() == 1) single_bytes.add(bytes, id);
    if (const std::optional<int64_t> characters = plain_characters(bytes)) {
      for (int64_t most = *characters; most <= kLongestPlainToken; ++most) allow(plain_[most], id);
    } else {
      not_plain.add(bytes, id);
    }
  }
  all_ = all.finish();
  single_bytes_ = single_bytes.finish();
  not_plain_ = not_plain.finish();
}

bool Vocabulary::is_eos(TokenId id) const { return std::ranges::find(eos_tokens_, id) != eos_tokens_.end(); }

std::string Vocabulary::text_of(TokenId id) const {
  if (is_eos(id) || tokenizer_.is_special(id)) return "";
  std::string bytes = tokenizer_.bytes_of(id);
  return bytes.size() <= kLongestToken ? bytes : "";
}

std::span<const uint32_t> Vocabulary::plain(int32_t characters) const {
  return plain_[std::min(characters, kLongestPlainToken)];
}

}  // namespace tilewright::grammar
