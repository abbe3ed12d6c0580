// Changed bytes mostly break the syntax of JSON or Jinja, and so never reach what lies behind the parser. Half of the
// mutations therefore replace a whole word, with an awkward value or with a run of words from the same input.

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max);  // NOLINT(readability-identifier-naming)

namespace {

constexpr auto kAwkwardValues = std::to_array<std::string_view>({"0",
                                                                 "1",
                                                                 "-1",
                                                                 "3",
                                                                 "255",
                                                                 "1025",
                                                                 "65536",
                                                                 "1073741824",
                                                                 "2147483647",
                                                                 "4294967296",
                                                                 "9223372036854775807",
                                                                 "-9223372036854775807",
                                                                 "18446744073709551616",
                                                                 "1e308",
                                                                 "1e-320",
                                                                 "0.5",
                                                                 "null",
                                                                 "none",
                                                                 "true",
                                                                 "false",
                                                                 "\"\"",
                                                                 "\"é🙂\"",
                                                                 "[]",
                                                                 "{}",
                                                                 "[[1]]",
                                                                 "{\"a\":1}"});

bool is_in_word(unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80; }

// Names and numbers. One that stands between quotes counts both with and without them.
std::vector<std::string_view> words_of(std::string_view input) {
  std::vector<std::string_view> words;
  for (size_t begin = 0, end = 0; begin < input.size(); begin = end + 1) {
    for (end = begin; end < input.size() && is_in_word(input[end]);) ++end;
    if (end == begin) continue;
    words.push_back(input.substr(begin, end - begin));
    const char before = begin > 0 && end < input.size() ? input[begin - 1] : ' ';
    if ((before == '"' || before == '\'') && input[end] == before)
      words.push_back(input.substr(begin - 1, end - begin + 2));
  }
  return words;
}

std::string_view replacement(const std::vector<std::string_view>& words, std::minstd_rand& random) {
  if (random() % 2 == 0) return kAwkwardValues[random() % kAwkwardValues.size()];
  const size_t first = random() % words.size();
  const size_t more = random() % 2 == 0 ? 0 : random() % 6;
  return {words[first].begin(), words[std::min(first + more, words.size() - 1)].end()};
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::vector<std::string_view> words = random() % 2 == 0 ? words_of(input) : std::vector<std::string_view>();
  if (words.empty()) return LLVMFuzzerMutate(data, size, max);
  const std::string_view word = words[random() % words.size()];
  std::string changed(input);
  changed.replace(word.data() - input.data(), word.size(), replacement(words, random));
  return changed.copy(reinterpret_cast<char*>(data), max);
}
