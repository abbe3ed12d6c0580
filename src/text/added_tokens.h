#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace tilewright::text {

// A token that is cut out of the text before BPE sees it.
struct AddedToken {
  TokenId id;
  std::string content;
  bool special = false;
  bool normalized = false;   // sought after normalising, and not before
  bool single_word = false;  // not found inside a word
  bool strips_left = false;  // takes the white space on that side with it
  bool strips_right = false;
};

struct Segment {
  std::string_view text;
  std::optional<TokenId> id;  // set for an added token
};

// Finds added tokens: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  void add(std::string_view spelling, const AddedToken& token);
  std::vector<Segment> split(std::string_view text) const;

 private:
  struct TrieNode {
    std::map<char, size_t> children;
    std::optional<size_t> token;
  };
  struct Match {
    const AddedToken* token = nullptr;
    size_t bytes = 0;
  };

  Match longest_prefix(std::string_view text) const;

  std::vector<TrieNode> nodes_{1};
  std::vector<AddedToken> tokens_;
};

}  // namespace tilewright::text
