#pragma once

#include "templates/small/router.h"
#include "templates/small/run.h"

namespace tw::route {

// A block is one wave, which takes a token at a time.
template <class Given>
class Kernel {
  struct Spec {
    using Logit = typename Given::Logit;
    static constexpr bool kPlain = Given::kPlain;
    static constexpr bool kSigmoid = Given::kSigmoid;
    static_assert(kBlockWaves == 1);
  };

 public:
  using Args = route::Args;

  static TW_DEVICE void run(const Args& args) {
    for_block_items(args.tokens, [&](int64 token) {
      Router<typename Spec::Logit, Spec::kPlain, Spec::kSigmoid>::route(args, token);
      if (args.expert_scales != nullptr) scale_by_expert(args, token);
    });
  }

 private:
  // A lane reads only the places that it wrote.
  static TW_DEVICE void scale_by_expert(const Args& args, int64 token) {
    for (int place = lane_index(); place < args.top_k; place += kWaveSize) {
      args.expert_weights.at<float>(token)[place] *= args.expert_scales[args.expert_ids.at<int32>(token)[place]];
    }
  }
};

}  // namespace tw::route
