#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/pattern.h"

namespace tilewright::text {

// A stretch of text that no token crosses. It is never empty.
struct Word {
  std::string text;
  bool starts_text;
};

// Appends the words that one word is cut into.
using PreTokenizer = std::function<void(const Word&, std::vector<Word>&)>;

// What becomes of each match.
enum class SplitBehavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };
// Which words get a space in front.
enum class PrependScheme { never, first, always };

// With `invert`, the text between matches is what counts as matched.
PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert = false);
PreTokenizer digits_pre_tokenizer(bool individual_digits);
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_pre_tokenizer(const std::string& replacement, PrependScheme scheme, bool split);

}  // namespace tilewright::text
