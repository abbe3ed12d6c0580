#pragma once

#include "templates/common/report.h"
#include "templates/small/embedding_args.h"
#include "templates/small/run.h"

namespace tw::embedding {

template <class Given>
struct Spec {
  // It only moves bits, so this stands for either 16-bit type.
  using T = bf16;
  static constexpr int kAlign = Given::kAlign;
  static_assert(kIsAlignment<kAlign, T>);
};

template <class Given>
struct Kernel {
  using Args = embedding::Args;
  using S = Spec<Given>;
  using T = typename S::T;

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.tokens, args.hidden, [&](int64 token, int column, int count) {
      if (count <= 0) return;
      const int id = args.ids[token];
      Run<T> values{};
      if (id >= 0 && id < args.table_rows) {
        values = load_run<S::kAlign>(args.table.at<T>(id) + column, count);
      } else if (column == 0) {
        report(args.bad_indices, BadIndex::token_id);
      }
      store_run<S::kAlign>(args.out.at<T>(token) + column, values, count);
    });
  }
};

}  // namespace tw::embedding
