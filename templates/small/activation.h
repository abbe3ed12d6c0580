#pragma once

#include "templates/small/activation_functions.h"
#include "templates/small/args.h"
#include "templates/small/run.h"

namespace tw {

template <class Spec>
struct GatedActivation {
  using Args = ActivationArgs;
  using T = typename Spec::T;
  static constexpr int kAlign = Spec::kAlign;
  static constexpr auto kKind = static_cast<Activation>(Spec::kActivation);

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.tokens, args.inter, [&](int64 token, int column, int count) {
      if (count <= 0) return;
      const Run<float> gates = load_floats<kAlign>(args.gate.at<T>(token) + column, count);
      Run<float> values = load_floats<kAlign>(args.up.at<T>(token) + column, count);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) values[i] *= activate<kKind>(gates[i]);
      store_run<kAlign>(args.out.at<T>(token) + column, rounded<T>(values), count);
    });
  }
};

}  // namespace tw
