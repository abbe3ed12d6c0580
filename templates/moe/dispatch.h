#pragma once

#include "templates/common/arrivals.h"
#include "templates/common/memory.h"
#include "templates/formats/block_fp8.h"
#include "templates/gemm/sort_rows.h"
#include "templates/moe/args.h"
#include "templates/small/quantize_spans.h"
#include "templates/small/router.h"

namespace tw::moe {

// All that comes before MoE's GEMMs. Each wave of a chunk's blocks routes a token, and the last block to arrive counts
// the chunk's pairs, which sorts them if there is no other chunk. Further blocks quantise x meanwhile.
template <class Given>
class DispatchKernel {
  struct Spec {
    using X = typename Given::X;
    using Logit = typename Given::Logit;
    using Operand = typename Given::Operand;      // of the GEMMs
    static constexpr int kAlign = Given::kAlign;  // of x, in bytes
    static constexpr int kScaleBlock = Given::kScaleBlock;
    static constexpr bool kPow2 = Given::kPow2;                    // of the blocks' scales
    static constexpr bool kQuantizesRows = Given::kQuantizesRows;  // by token, or by a given scale
    static constexpr bool kRoutes = Given::kRoutes;                // or the routing is given
    static constexpr bool kSigmoid = Given::kSigmoid;
    static constexpr int kMaxExperts = Given::kMaxExperts;
    static_assert((kIsFp8<Operand> || (kScaleBlock == 0 && !kQuantizesRows)) && kScaleBlock % kQuantizeRun == 0);
  };

 public:
  using Args = DispatchArgs;
  // Quantising needs that many loads in flight to keep up with memory. Whole rows in narrow loads need the registers
  // more.
  static constexpr int kResidentBlocks = Spec::kQuantizesRows && Spec::kAlign < 16 ? 1 : 2;

  static TW_DEVICE void run(const Args& args) {
    const int sorting_blocks = args.chunked.chunks * args.blocks_per_chunk;
    if constexpr (Spec::kScaleBlock != 0) {
      if (block_index() >= sorting_blocks) return quantize(args.quantize, block_index() - sorting_blocks);
    } else if constexpr (Spec::kQuantizesRows) {
      using Quantizer = tw::quantize::SpanQuantizer<typename Spec::X, typename Spec::Operand, Spec::kAlign>;
      if (block_index() >= sorting_blocks)
        return Quantizer::run(args.spans, block_index() - sorting_blocks, [](int) { return true; });
    }
    const int chunk = block_index() / args.blocks_per_chunk;
    if constexpr (Spec::kRoutes) {
      if (!routes_last(args, chunk, block_index() % args.blocks_per_chunk)) return;
    }
    gemm::RowSorter::count_chunk(args.chunked, chunk);
  }

 private:
  // Routes this block's part of a chunk, and returns whether that has completed the chunk.
  static TW_DEVICE bool routes_last(const Args& args, int chunk, int part) {
    const bool alone = args.blocks_per_chunk == 1;
    if (!alone && thread_index() == 0) claim_counter(args.arrivals, chunk);
    const int chunk_tokens = args.chunked.chunk_rows / args.route.top_k;
    const int end = min((chunk + 1) * chunk_tokens, args.route.tokens);
    for (int token = chunk * chunk_tokens + part * kBlockWaves + wave_index(); token < end;
         token += args.blocks_per_chunk * kBlockWaves) {
      route::Router<typename Spec::Logit, true, Spec::kSigmoid>::route(args.route, token);
    }
    // The sort has a barrier before it reads an id.
    if (alone) return true;
    int* answer = reinterpret_cast<int*>(shared_memory() + gemm::sort_rows_shared_bytes(Spec::kMaxExperts));
    return block_arrives_last(args.arrivals, chunk, args.blocks_per_chunk, answer);
  }

  // The scale blocks of all tokens are dealt out in order, so that short rows leave no thread idle.
  static TW_DEVICE void quantize(const QuantizeArgs& args, int block) {
    using Fp8 = typename Spec::Operand;
    constexpr int kLanes = Spec::kScaleBlock / kQuantizeRun;
    const int scale_index = block * (kBlockThreads / kLanes) + thread_index() / kLanes;
    const int token = args.scales_per_token.quotient(scale_index);
    const int first =
        args.scales_per_token.remainder(scale_index) * Spec::kScaleBlock + thread_index() % kLanes * kQuantizeRun;
    const bool exists = token < args.tokens;

    float values[kQuantizeRun];
    load_from_row<typename Spec::X, Spec::kAlign>(values, exists ? args.x.row(0, token) : nullptr, first, args.hidden);
    Words<kQuantizeRun> codes;
    const float scale = quantize_block<Fp8, kLanes>(values, codes, {.power_of_two = Spec::kPow2});
    if (!exists) return;
    store_packed_in_row<Fp8>(args.quantized.row(0, token), first, args.hidden, codes);
    if (thread_index() % kLanes == 0) args.scales[scale_index] = scale;
  }
};

}  // namespace tw::moe
