#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/run/model_builder.h"
#include "engine/schedule/request.h"

namespace tilewright {

// The outputs of `sample` for up to `capacity` rows, in one buffer, so that one copy of its first words fetches them:
//
//   tokens [capacity] | logprobs [capacity] | for each row: top tokens [kMaxTopLogprobs], their logprobs [the same]
class TokenResults {
 public:
  TokenResults(ModelBuilder& builder, const std::string& name, int64_t capacity);

  const Tensor& words() const { return words_; }
  // Of the first `rows` rows.
  Tensor tokens(int64_t rows) const { return words_.slice(0, 0, rows); }
  Tensor logprobs(int64_t rows) const { return Tensor::dense(words_.address(capacity_), DType::fp32, {rows}); }
  Tensor top_tokens(int64_t rows) const { return top_lists(DType::int32, rows).slice(1, 0, kMaxTopLogprobs); }
  Tensor top_logprobs(int64_t rows) const {
    return top_lists(DType::fp32, rows).slice(1, kMaxTopLogprobs, kMaxTopLogprobs);
  }

  // How many words hold the first `rows` rows.
  int64_t words_for(int64_t rows, bool with_top) const { return with_top ? first_top_word(rows) : capacity_ + rows; }
  // From a copy on the host. A row with no finite logit has a log-probability of -inf.
  SampledToken read(std::span<const int32_t> copy, int64_t row, int32_t top_count) const;

 private:
  int64_t first_top_word(int64_t row) const { return 2 * (capacity_ + row * kMaxTopLogprobs); }
  Tensor top_lists(DType dtype, int64_t rows) const {
    return Tensor::dense(words_.address(first_top_word(0)), dtype, {rows, int64_t{2} * kMaxTopLogprobs});
  }

  int64_t capacity_;
  const Tensor& words_;
};

}  // namespace tilewright
