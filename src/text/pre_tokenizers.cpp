#include "text/pre_tokenizers.h"

#include <optional>

#include "text/byte_alphabet.h"

namespace tilewright::text {
namespace {

struct Span {
  size_t begin;
  size_t end;
  bool matched;
};

// The matches and the gaps between them, which together cover `text`.
std::vector<Span> cover(std::string_view text, const Pattern& pattern, bool invert) {
  std::vector<Span> spans;
  size_t covered = 0;
  for (const std::string_view match : pattern.find_all(text)) {
    const size_t begin = match.data() - text.data();
    if (begin > covered) spans.push_back({covered, begin, invert});
    covered = begin + match.size();
    spans.push_back({begin, covered, !invert});
  }
  if (covered < text.size()) spans.push_back({covered, text.size(), invert});
  return spans;
}

bool joins(const Span& left, const Span& right, SplitBehavior behavior) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous: return !left.matched && right.matched;
    case SplitBehavior::merged_with_next: return left.matched && !right.matched;
    case SplitBehavior::contiguous: return left.matched == right.matched;
    default: return false;
  }
}

void split_word(const Word& word, const Pattern& pattern, SplitBehavior behavior, bool invert,
                std::vector<Word>& words) {
  const std::vector<Span> spans = cover(word.text, pattern, invert);
  size_t begin = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    if (i + 1 < spans.size() && joins(spans[i], spans[i + 1], behavior)) continue;
    const size_t end = spans[i].end;
    const bool removed = behavior == SplitBehavior::removed && spans[i].matched;
    if (!removed && end > begin)
      words.push_back({word.text.substr(begin, end - begin), word.starts_text && begin == 0});
    begin = end;
  }
}

}  // namespace

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](const Word& word, std::vector<Word>& words) {
    split_word(word, pattern, behavior, invert, words);
  };
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  return split_pre_tokenizer(Pattern::regex(individual_digits ? R"(\p{N})" : R"(\p{N}+)"), SplitBehavior::isolated);
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  // The format fixes this pattern, which is GPT-2's.
  constexpr std::string_view kWords = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const auto pattern = use_regex ? std::optional(Pattern::regex(kWords)) : std::nullopt;
  return [pattern, add_prefix_space](Word word, std::vector<Word>& words) {
    if (add_prefix_space && !word.text.starts_with(' ')) word.text.insert(word.text.begin(), ' ');
    const size_t first = words.size();
    if (pattern) {
      split_word(word, *pattern, SplitBehavior::isolated, false, words);
    } else {
      words.push_back(std::move(word));
    }
    for (size_t i = first; i < words.size(); ++i) words[i].text = to_byte_alphabet(words[i].text);
  };
}

PreTokenizer metaspace_pre_tokenizer(const std::string& replacement, PrependScheme scheme, bool split) {
  return [replacement, scheme, split](const Word& word, std::vector<Word>& words) {
    Word marked{Pattern::literal(" ").replace_all(word.text, replacement), word.starts_text};
    const bool prepends = scheme == PrependScheme::always || (scheme == PrependScheme::first && word.starts_text);
    if (prepends && !marked.text.starts_with(replacement)) marked.text.insert(0, replacement);
    if (split) {
      split_word(marked, Pattern::literal(replacement), SplitBehavior::merged_with_next, false, words);
    } else {
      words.push_back(std::move(marked));
    }
  };
}

}  // namespace tilewright::text
