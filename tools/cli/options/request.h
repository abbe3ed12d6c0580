#pragma once

#include <cstdint>

#include "engine/schedule/request.h"
#include "tools/cli/options/options.h"

namespace tilewright::cli {

// The flags that say how long an answer may be, how its tokens are drawn, and what is reported about them.
class RequestOptions {
 public:
  void declare(Options& options);
  // With no prompt. The seed is random unless one was given.
  Request read() const;

 private:
  Request request_;
  double temperature_ = 0, top_p_ = 1, min_p_ = 0;
  double repetition_penalty_ = 1, presence_penalty_ = 0, frequency_penalty_ = 0;
  int64_t top_k_ = 0, top_logprobs_ = 0;
  int64_t seed_ = -1;
};

}  // namespace tilewright::cli
