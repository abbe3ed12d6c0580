#include "engine/config/limits.h"

#include <algorithm>

#include "core/problem.h"

namespace tilewright {
namespace {

constexpr int64_t kMaxStepTokens = int64_t{1} << 20;
constexpr int64_t kMaxSequences = int64_t{1} << 16;

void check_range(std::string_view name, int64_t value, int64_t min, int64_t max) {
  if (value < min || value > max) {
    fail(ErrorKind::invalid_input, "the limit on {} is {}; expected {} to {}", name, value, min, max);
  }
}

}  // namespace

EngineLimits EngineLimits::resolved(int64_t model_context) const {
  check_range("tokens in a step", step_tokens, 1, kMaxStepTokens);
  check_range("sequences", sequences, 1, kMaxSequences);
  check_range("context", context, 1, kLargestSize);
  check_range("tokens in a page", page, 1, kLargestSize);
  const int64_t max_pages = kLargestSize / page;  // KV slots are 32-bit
  check_range("cache pages", cache_pages, 0, max_pages);

  EngineLimits limits = *this;
  limits.context = std::min(context, model_context);
  limits.sequences = std::min(sequences, step_tokens);
  if (cache_pages == 0) limits.cache_pages = std::min(limits.sequences * pages_for(limits.context), max_pages);
  limits.context = std::min(limits.context, limits.cache_pages * page);
  limits.step_tokens = std::min(step_tokens, limits.sequences * limits.context);
  limits.logit_rows = std::clamp(logit_rows, limits.sequences, limits.step_tokens);
  return limits;
}

}  // namespace tilewright
