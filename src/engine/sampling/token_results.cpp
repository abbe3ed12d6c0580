#include "engine/sampling/token_results.h"

#include <bit>

namespace tilewright {

TokenResults::TokenResults(ModelBuilder& builder, const std::string& name, int64_t capacity)
    : capacity_(capacity), words_(builder.scratch(name, DType::int32, {first_top_word(capacity)})) {}

SampledToken TokenResults::read(std::span<const int32_t> copy, int64_t row, int32_t top_count) const {
  SampledToken token{.id = copy[row], .logprob = std::bit_cast<float>(copy[capacity_ + row])};
  // A small vocabulary ends the list early.
  for (int64_t word = first_top_word(row); std::ssize(token.top) < top_count && copy[word] >= 0; ++word) {
    token.top.push_back({copy[word], std::bit_cast<float>(copy[word + kMaxTopLogprobs])});
  }
  return token;
}

}  // namespace tilewright
