#pragma once

#include "templates/common/numeric.h"
#include "templates/small/run.h"
#include "templates/small/softcap_args.h"

namespace tw::softcap {

template <class Given>
struct Spec {
  using T = typename Given::T;
  static constexpr int kAlign = Given::kAlign;  // bytes, of every row
  static_assert(kIsAlignment<kAlign, T>);
};

template <class Given>
struct Kernel {
  using Args = softcap::Args;
  using T = typename Spec<Given>::T;
  static constexpr int kAlign = Spec<Given>::kAlign;

  static TW_DEVICE void run(const Args& args) {
    if (args.cap == 0) return;
    for_matrix_runs(args.rows, args.vocab, [&](int64 row, int column, int count) {
      if (count <= 0) return;
      T* const logits = args.logits.at<T>(row) + column;
      Run<float> values = load_floats<kAlign>(logits, count);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) values[i] = args.cap * tanh_accurate(values[i] / args.cap);
      store_run<kAlign>(logits, rounded<T>(values), count);
    });
  }
};

}  // namespace tw::softcap
