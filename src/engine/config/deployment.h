#pragma once

#include <cstdint>
#include <string>

#include "core/device_info.h"
#include "engine/config/limits.h"
#include "engine/config/parallelism.h"
#include "engine/config/precision.h"
#include "engine/config/run_options.h"
#include "support/json/value.h"

namespace tilewright {

// How a user asks for a model to be run. A limit of zero is left to the defaults.
struct Deployment {
  // Those of one attention group, not yet resolved. The groups divide the limits that are given, and each has the
  // defaults in full. Throws `invalid_input` for a context that the model, the cache or an unchunked step cannot hold.
  EngineLimits group_limits(const EngineLimits& defaults, int64_t model_context) const;
  // As that, with the defaults of `serve`.
  EngineLimits limits_of_serve(Platform platform, int64_t model_context) const;

  int64_t step_tokens = 0, sequences = 0, context = 0, page = 0, cache_tokens = 0;
  bool wants_longest_context = false;  // the default context is then the model's
  bool chunked_prefill = true;
  bool prefix_caching = true;
  bool deterministic = false;
  bool skips_tokenizer = false;
  std::string revision;                       // of a model on the hub; empty for its main branch
  std::string tokenizer, tokenizer_revision;  // a folder or a hub name; both empty for the model's own
  JsonValue config_overrides;                 // an object, or absent
  Parallelism parallelism;
  PrecisionOptions precision;
  RunOptions run;
};

// What serving meets on such a device: a GPU takes far larger steps than a CPU or the emulator.
EngineLimits serving_limits(Platform platform);

}  // namespace tilewright
