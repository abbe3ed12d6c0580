#include "engine/config/deployment.h"

#include <algorithm>

namespace tilewright {

EngineLimits Deployment::group_limits(const EngineLimits& defaults, int64_t model_context) const {
  if (context > model_context) {
    fail(ErrorKind::invalid_input,
         "--context (--max-model-len) is {}, but the model's limit is {}; it follows from max_position_embeddings and "
         "YaRN scaling in config.json, which --hf-overrides can change",
         context, model_context);
  }
  const int64_t groups = parallelism.attention_groups();
  EngineLimits limits = defaults;
  limits.prefix_caching = prefix_caching;
  limits.deterministic = deterministic;
  if (page != 0) limits.page = page;
  if (sequences != 0) limits.sequences = ceil_div(sequences, groups);
  if (step_tokens != 0) limits.step_tokens = ceil_div(step_tokens, groups);
  const int64_t default_context =
      wants_longest_context ? model_context : std::max(defaults.context, step_tokens != 0 ? limits.step_tokens : 0);
  limits.context = std::min(context != 0 ? context : default_context, model_context);
  if (cache_tokens != 0) {
    limits.cache_pages = limits.pages_for(cache_tokens);
    limits.context = std::min(limits.context, limits.cache_pages * limits.page);
    if (limits.context < context) {
      fail(ErrorKind::invalid_input, "--context (--max-model-len) is {}, but --cache-tokens leaves room for only {}",
           context, limits.context);
    }
  }
  if (chunked_prefill || limits.step_tokens >= limits.context) return limits;
  if (step_tokens != 0 && context != 0) {
    fail(ErrorKind::invalid_input,
         "without chunked prefill, a step must hold a whole prompt, but it has {} tokens and the context has {}; the "
         "nearest valid flag is --max-num-batched-tokens {}",
         limits.step_tokens, limits.context, limits.context * groups);
  }
  // The one that wasn't given follows the other.
  limits.step_tokens = limits.context = step_tokens != 0 ? limits.step_tokens : limits.context;
  return limits;
}

EngineLimits Deployment::limits_of_serve(Platform platform, int64_t model_context) const {
  // Block tables, CUDA graphs and the minimum KV cache all grow with the context, and some models allow millions of
  // tokens.
  constexpr int64_t kLargestDefaultContext = 32768;
  EngineLimits defaults = serving_limits(platform);
  // Without chunked prefill, one step would have to hold it all.
  if (chunked_prefill) defaults.context = kLargestDefaultContext;
  return group_limits(defaults, model_context);
}

EngineLimits serving_limits(Platform platform) {
  if (platform == Platform::cpu || platform == Platform::emu) return {};
  // Tuning fills and verifies the whole cache of the largest batch, so that stays modest; larger ones are near it.
  return {.step_tokens = 8192, .sequences = 64};
}

}  // namespace tilewright
