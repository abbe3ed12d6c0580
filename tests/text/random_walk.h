#pragma once

#include <random>
#include <string>
#include <vector>

#include "text/grammar/matcher.h"

namespace tilewright::test {

struct Walk {
  std::vector<TokenId> ids;
  std::string fault;  // the last that was seen, if any
};

constexpr std::string_view kLacksLongerToken = "the mask lacks a longer token";

// Draws tokens from a grammar's masks until EOS. It holds each mask to what a Recognizer of its own says of each
// token's bytes, with no trie and no short cut. Half of the draws favour what closes a value.
inline Walk walk_at_random(const std::shared_ptr<const grammar::Grammar>& rules, const grammar::Vocabulary& vocabulary,
                           uint64_t seed, size_t steps) {
  using namespace grammar;
  std::vector<std::string> texts(vocabulary.size());
  for (TokenId id = 0; id < vocabulary.size(); ++id) texts[id] = vocabulary.text_of(id);
  std::mt19937_64 random(seed);
  Matcher matcher(rules, vocabulary);
  Recognizer recognizer(*rules);
  Recognizer::Position position = Recognizer::kStart;
  const auto after = [&](TokenId id) {
    Recognizer::Position next = texts[id].empty() ? kNone : position;
    for (const unsigned char byte : texts[id]) next = next == kNone ? kNone : recognizer.next(next, byte);
    return next;
  };

  Walk walk;
  std::vector<uint32_t> mask(vocabulary.mask_words());
  while (walk.ids.size() < steps) {
    matcher.fill_mask(mask);
    std::vector<TokenId> allowed, closing;
    for (TokenId id = 0; id < vocabulary.size(); ++id) {
      const bool is_set = (mask[id / kMaskBits] >> id % kMaskBits & 1) != 0;
      if (is_set != (vocabulary.is_eos(id) ? recognizer.can_end(position) : after(id) != kNone)) {
        if (is_set || texts[id].size() < 2) return {walk.ids, "the mask is wrong"};
        walk.fault = kLacksLongerToken;
      }
      if (is_set) allowed.push_back(id);
      if (is_set && texts[id].find_first_of("\"]}") != std::string::npos) closing.push_back(id);
    }
    if (allowed.empty()) return {walk.ids, "no token may follow"};
    const std::vector<TokenId>& pool = !closing.empty() && random() % 2 == 0 ? closing : allowed;
    const TokenId id = walk.ids.emplace_back(pool[random() % pool.size()]);
    if (!matcher.accept(id)) return {walk.ids, "a token of the mask is refused"};
    if (vocabulary.is_eos(id)) break;
    position = recognizer.keep_only(after(id));
  }
  return walk;
}

}  // namespace tilewright::test
