#pragma once

#include "templates/common/arrival_counters.h"
#include "templates/common/divisor.h"
#include "templates/gemm/sort_args.h"
#include "templates/small/quantize_args.h"
#include "templates/small/route_args.h"

// What the host and the MoE templates agree on. A pair is a token with one of its experts; pair p belongs to token
// p / top_k.
namespace tw::moe {

struct LocalExperts {
  int first, count;

  // One comparison: a short circuit would keep the loads of ids from overlapping.
  constexpr bool contains(int expert) const {
    return static_cast<uint32>(expert) - static_cast<uint32>(first) < static_cast<uint32>(count);
  }
};

// The values of x that a thread quantises.
constexpr int kQuantizeRun = 16;

// x to block FP8.
struct QuantizeArgs {
  gemm::MatrixView x, quantized;
  float* scales;  // dense
  int tokens;
  int hidden;
  Divisor scales_per_token;
};

// The first `chunked.chunks * blocks_per_chunk` blocks route and sort, and any others quantise.
struct DispatchArgs {
  route::Args route;
  gemm::ChunkedSortArgs chunked;
  int blocks_per_chunk;      // one, if the routing is given
  ArrivalCounters arrivals;  // a counter for each chunk
  QuantizeArgs quantize;
  tw::quantize::SpanArgs spans;  // in its place, by token or by a given scale
};

// That of the sort, and then the answer to an arrival.
constexpr int dispatch_shared_bytes(int max_experts) {
  return gemm::sort_rows_shared_bytes(max_experts) + static_cast<int>(sizeof(int));
}

constexpr int kQuantizeRowsThreads = 256;

// The rows in use are all, unless one of the two is given.
struct QuantizeRowsArgs {
  quantize::SpanArgs spans;
  const int* local_pairs;  // of the activations: so many rows
  View expert_ids;         // of x: the tokens with a local expert
  int top_k;
  LocalExperts local;
};

constexpr int kCombineThreads = 128;

struct CombineArgs {
  gemm::MatrixView results;  // a row for each pair, padded to 16 bytes
  gemm::MatrixView out;
  View expert_ids;  // null if every pair has a result
  int tokens, hidden, top_k;
  LocalExperts local;
};

}  // namespace tw::moe
