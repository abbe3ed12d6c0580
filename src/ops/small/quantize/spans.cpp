#include "ops/small/quantize/spans.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tilewright::quantize {
namespace {

constexpr int kNarrowestWave = 32;
// Every block reads the maxima of all.
constexpr int kMaxMeasuringBlocks = 1024;
// A block reads this many from the cache in about the time that another launch would take.
constexpr int kMaxItemsMeasuredByAll = 8;
// Fewer runs leave some of a card's threads idle, even with one for each.
constexpr int64_t kManyRuns = 1 << 18;

// With much to do, memory needs several loads in flight from each thread. With little, a thread's arithmetic is the
// latency. A maximum is exact, so the choice changes no bit.
int team_for(int length, int64_t spans, int threads) {
  const int64_t runs = ceil_div(length, tw::kRunLength);
  const int64_t team = next_power_of_two(runs * spans < kManyRuns ? runs : ceil_div(runs, tw::quantize::kSpanRuns));
  return team <= kNarrowestWave ? static_cast<int>(team) : threads;
}

}  // namespace

tw::quantize::SpanArgs span_args(const tw::quantize::Args& matrix, int threads, int block) {
  tw::quantize::SpanArgs args{.matrix = matrix, .length = matrix.k};
  if (matrix.scaling == tw::Scaling::block) args.length = std::min(matrix.k, block);
  if (has_one_scale(matrix.scaling))
    args.length = std::min(matrix.k, threads * tw::quantize::kSpanRuns * tw::kRunLength);
  args.spans_per_row = static_cast<int>(ceil_div(matrix.k, args.length));
  const int64_t spans = int64_t{matrix.m} * args.spans_per_row;
  args.team = team_for(args.length, spans, threads);
  args.items = ceil_div(spans, threads / args.team);
  const int max_blocks = matrix.scaling == tw::Scaling::tensor ? kMaxMeasuringBlocks : tw::kMaxBlocks;
  args.blocks = static_cast<int>(std::min<int64_t>(args.items, max_blocks));
  return args;
}

size_t span_workspace_bytes(tw::Scaling scaling) {
  return scaling == tw::Scaling::tensor ? kMaxMeasuringBlocks * sizeof(float) : 0;
}

bool needs_measuring(const tw::quantize::SpanArgs& args) {
  return args.matrix.scaling == tw::Scaling::tensor && args.items > kMaxItemsMeasuredByAll;
}

}  // namespace tilewright::quantize
