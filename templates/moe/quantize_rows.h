#pragma once

#include "templates/moe/args.h"
#include "templates/small/quantize_spans.h"

namespace tw::moe {

// Quantises a GEMM's input where a scale needs more than a tile can see. A row that no local expert takes may hold
// anything, so it must not reach a scale.
template <class Given>
struct QuantizeRowsKernel {
  using Args = QuantizeRowsArgs;

  static TW_DEVICE void run(const Args& args) {
    using Quantizer = quantize::SpanQuantizer<typename Given::X, typename Given::Operand, Given::kAlign>;
    const int rows = args.local_pairs != nullptr ? *args.local_pairs : args.spans.matrix.m;
    Quantizer::run(args.spans, block_index(), [&](int row) { return row < rows && has_local_expert(args, row); });
  }

  static TW_DEVICE bool has_local_expert(const Args& args, int token) {
    if (args.expert_ids.data == nullptr) return true;
    bool found = false;
    for (int place = 0; place < args.top_k; ++place)
      found |= args.local.contains(args.expert_ids.at<int>(token)[place]);
    return found;
  }
};

}  // namespace tw::moe
