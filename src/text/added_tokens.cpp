#include "text/added_tokens.h"

#include <algorithm>

#include "support/error.h"
#include "support/strings.h"
#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace tilewright::text {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before))) ||
         (!after.empty() && is_word_character(first_character(after)));
}

}  // namespace

void AddedTokenFinder::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.size() > kLongestAddedToken) {
    fail(ErrorKind::unsupported, "the added token {} is past the limit of {} bytes", in_quotes(spelling),
         kLongestAddedToken);
  }
  if (nodes_.size() > kMaxAddedPrefixes) {
    fail(ErrorKind::unsupported, "the added tokens are past the limit of {} distinct prefixes", kMaxAddedPrefixes);
  }
  size_t node = 0;
  for (const char byte : spelling) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node].token = tokens_.size();
  tokens_.push_back(token);
}

AddedTokenFinder::Match AddedTokenFinder::longest_prefix(std::string_view text) const {
  Match longest;
  const TrieNode* node = nodes_.data();
  for (size_t i = 0; i < text.size(); ++i) {
    const auto child = node->children.find(text[i]);
    if (child == node->children.end()) break;
    node = &nodes_[child->second];
    if (node->token) longest = {&tokens_[*node->token], i + 1};
  }
  return longest;
}

std::vector<Segment> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t taken = 0;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    const auto [token, bytes] = longest_prefix(text.substr(start));
    end = start + std::max<size_t>(bytes, 1);
    if (!token || (token->single_word && touches_word(text.substr(0, start), text.substr(end)))) continue;

    // `taken` is past `start` if this token is white space that the one before it stripped.
    std::string_view before = text.substr(taken, std::max(start, taken) - taken);
    if (token->strips_left) before = strip_right(before, is_white_space);
    if (!before.empty()) segments.push_back({before, std::nullopt});
    segments.push_back({text.substr(start, bytes), token->id});
    taken =
        token->strips_right ? text.size() - strip_left(text.substr(std::max(end, taken)), is_white_space).size() : end;
  }
  if (taken < text.size()) segments.push_back({text.substr(taken), std::nullopt});
  return segments;
}

}  // namespace tilewright::text
