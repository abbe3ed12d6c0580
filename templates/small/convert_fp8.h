#pragma once

#include "templates/formats/fp8_conversion.h"
#include "templates/small/args.h"
#include "templates/small/run.h"

namespace tw {

// Every code and scale is read and written by one thread, so the outputs may be the inputs.
template <class Spec>
struct ConvertFp8 {
  using Args = ConvertFp8Args;
  using From = typename Spec::From;
  using To = typename Spec::To;

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.m, args.k, [&](int64 row, int column, int count) {
      if (count <= 0) return;
      const Run<From> codes = load_run<Spec::kAlign>(args.codes.at<From>(row) + column, count);
      Run<To> new_codes;
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) new_codes[i] = {converted_code<From, To>(codes[i].bits)};
      store_run<Spec::kAlign>(args.out_codes.at<To>(row) + column, new_codes, count);

      const int down = static_cast<int>(row) / args.block_rows;
      const int across = column / args.block;
      if (row == down * args.block_rows && column == across * args.block) {
        *args.out_scales.at<float>(down, across) = *args.scales.at<float>(down, across) * kScaleFactor<From, To>;
      }
    });
  }
};

}  // namespace tw
