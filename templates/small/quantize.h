#pragma once

#include "templates/common/numeric.h"
#include "templates/formats/block_fp8.h"
#include "templates/small/block_reduce.h"
#include "templates/small/quantize_args.h"
#include "templates/small/run.h"

namespace tw::quantize {

template <class Given>
struct Spec {
  using T = typename Given::T;
  using Code = typename Given::Code;
  static constexpr int kAlign = Given::kAlign;  // of x
  static constexpr int kBlock = Given::kBlock;
  static constexpr bool kWeights = Given::kWeights;  // a scale covers kBlock rows, and not one
  static constexpr int kLanes = Given::kLanes;       // the threads that share a row of a block
  static_assert(kIsHalf<T> || kSame<T, float>);
  static_assert(kIsFp8<Code>);
  static_assert(kIsAlignment<kAlign, T>);
  static_assert(kWeights || (kBlock == kLanes * kRunLength && kWaveSize % kLanes == 0), "a block lies within a wave");
};

template <class Given>
struct Kernel {
  using Args = quantize::Args;
  using S = Spec<Given>;
  using T = typename S::T;
  using Code = typename S::Code;
  static constexpr int kAlign = S::kAlign;
  static constexpr int kCodeAlign = kAlign / sizeof(T);
  static constexpr int kBlock = S::kBlock;
  static constexpr int kLanes = S::kLanes;

  static TW_DEVICE void run(const Args& args) {
    if constexpr (S::kWeights) {
      const int64 across = ceil_div(args.k, kBlock);
      for_block_items(ceil_div(args.m, kBlock) * across, [&](int64 square) {
        quantize_square(args, static_cast<int>(square / across), static_cast<int>(square % across));
      });
    } else {
      for_matrix_runs(args.m, args.k, [&](int64 row, int column, int count) {
        const Run<float> values = load_floats<kAlign>(args.x.at<T>(row) + column, count);
        Words<kRunLength> codes;
        const float scale = quantize_block<Code, kLanes>(values.value, codes, args.rule);
        store_bytes<kCodeAlign>(args.codes.at<Code>(row) + column, codes, count);
        if (count > 0 && column % kBlock == 0) *args.scales.at<float>(row, column / kBlock) = scale;
      });
    }
  }

  // Reads its square of weights twice; the second time it is in the cache.
  static TW_DEVICE void quantize_square(const Args& args, int down, int across) {
    float largest = 0;
    for_square_runs(args, down, across, [&](int row, int column, int count) {
      const Run<float> values = load_floats<kAlign>(args.x.at<T>(row) + column, count);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) largest = float_max(largest, finite_magnitude(values[i]));
    });
    const float scale = block_scale<Code>(block_max(largest), args.rule);
    if (thread_index() == 0) *args.scales.at<float>(down, across) = scale;

    const Fp8Quantizer<Code> quantizer(scale);
    for_square_runs(args, down, across, [&](int row, int column, int count) {
      const Run<float> values = load_floats<kAlign>(args.x.at<T>(row) + column, count);
      store_bytes<kCodeAlign>(args.codes.at<Code>(row) + column, quantizer.codes(values.value), count);
    });
  }

  // Calls `visit(row, column, count)` for this thread's runs.
  template <class Visit>
  static TW_DEVICE void for_square_runs(const Args& args, int down, int across, const Visit& visit) {
    const int end_row = min((down + 1) * kBlock, args.m);
    const int end_column = min((across + 1) * kBlock, args.k);
    for (int column = across * kBlock + thread_index() % kLanes * kRunLength; column < end_column;
         column += kLanes * kRunLength) {
      for (int row = down * kBlock + thread_index() / kLanes; row < end_row; row += kBlockThreads / kLanes)
        visit(row, column, end_column - column);
    }
  }
};

}  // namespace tw::quantize
