#pragma once

#include "templates/formats/fp8_conversion.h"
#include "templates/small/convert_fp8_args.h"
#include "templates/small/run.h"

namespace tw::convert_fp8 {

template <class Given>
struct Spec {
  using From = typename Given::From;
  using To = typename Given::To;
  static constexpr int kAlign = Given::kAlign;
  static_assert(kIsFp8<From> && kIsFp8<To>);
  static_assert(kIsAlignment<kAlign, From>);
};

// Every code and scale is read and written by one thread, so the outputs may be the inputs.
template <class Given>
struct Kernel {
  using Args = convert_fp8::Args;
  using S = Spec<Given>;
  using From = typename S::From;
  using To = typename S::To;

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.m, args.k, [&](int64 row, int column, int count) {
      if (count <= 0) return;
      const Run<From> codes = load_run<S::kAlign>(args.codes.at<From>(row) + column, count);
      Run<To> new_codes;
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) new_codes[i] = {converted_code<From, To>(codes[i].bits)};
      store_run<S::kAlign>(args.out_codes.at<To>(row) + column, new_codes, count);

      const int down = static_cast<int>(row) / args.block_rows;
      const int across = column / args.block;
      if (row == down * args.block_rows && column == across * args.block) {
        *args.out_scales.at<float>(down, across) = *args.scales.at<float>(down, across) * kScaleFactor<From, To>;
      }
    });
  }
};

}  // namespace tw::convert_fp8
