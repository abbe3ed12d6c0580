#pragma once

#include "templates/common/memory.h"
#include "templates/formats/block_fp8.h"
#include "templates/moe/args.h"
#include "templates/small/activation_functions.h"

// The steps of MoE that work along rows, before, between and after its products.
namespace tw {

struct RowRun {
  int row, first;

  TW_DEVICE explicit RowRun(int columns)
      : row(block_index() / moe_blocks_per_row(columns)),
        first((block_index() % moe_blocks_per_row(columns) * kMoeThreads + thread_index()) * kMoeRun) {}
};

// With kGated, a row is a pair's activations. Without, it is a token's x.
template <class Spec>
struct MoeOperand {
  using Args = MoeOperandArgs;
  using Out = typename Spec::Out;

  static TW_DEVICE void run(const Args& args) {
    const RowRun run(args.columns);
    const Routing& routing = args.routing;
    // The products have left no results for another rank's pairs.
    if (Spec::kGated && !routing.is_local(run.row / routing.top_k, run.row % routing.top_k)) return;

    float values[kMoeRun];
    load_from_row<typename Spec::In, Spec::kAlign>(values, args.values.row(0, run.row), run.first, args.columns);
    if constexpr (Spec::kGated) {
      float gates[kMoeRun];
      load_from_row<typename Spec::In, Spec::kAlign>(gates, args.gates.row(0, run.row), run.first, args.columns);
      TW_UNROLL
      for (int i = 0; i < kMoeRun; ++i) values[i] *= activate<Activation::silu>(gates[i]);
    }
    if constexpr (kIsFp8<Out>) quantize(args, run, values);
    store_in_row<Out, kMoeRun>(args.out.row(0, run.row), run.first, args.columns, values);
  }

  static TW_DEVICE void quantize(const Args& args, const RowRun& run, float (&values)[kMoeRun]) {
    Out codes[kMoeRun];
    const float scale = quantize_block<Spec::kBlock / kMoeRun>(values, codes);
    TW_UNROLL
    for (int i = 0; i < kMoeRun; ++i) values[i] = to_float(codes[i]);
    if (run.first < args.columns && run.first % Spec::kBlock == 0) {
      args.scales[int64{run.row} * ceil_div(args.columns, Spec::kBlock) + run.first / Spec::kBlock] = scale;
    }
  }
};

// Adds up a token's pairs, in the order of its choices.
template <class Spec>
struct MoeSum {
  using Args = MoeSumArgs;

  static TW_DEVICE void run(const Args& args) {
    const RowRun run(args.columns);
    const Routing& routing = args.routing;
    float sums[kMoeRun] = {};
    for (int choice = 0; choice < routing.top_k; ++choice) {
      if (!routing.is_local(run.row, choice)) continue;
      float values[kMoeRun];
      load_from_row<fp32, Spec::kAlign>(values, args.pairs.row(0, run.row * routing.top_k + choice), run.first,
                                        args.columns);
      const float weight = routing.weight(run.row, choice);
      TW_UNROLL
      for (int i = 0; i < kMoeRun; ++i) sums[i] += weight * values[i];
    }
    store_in_row<typename Spec::Out, kMoeRun>(args.out.row(0, run.row), run.first, args.columns, sums);
  }
};

}  // namespace tw
