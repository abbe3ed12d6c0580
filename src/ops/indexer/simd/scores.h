#pragma once

#include "backends/cpu/scratch.h"
#include "ops/indexer/shape.h"

namespace tilewright::indexer::simd {

// Whole register tiles on every instruction set.
constexpr int kKeyUnit = 12;
constexpr int kHeadUnit = 32;

// One thread's, in FP32.
struct Buffers {
  Buffers(cpu::Scratch& scratch, const Shape& shape, int tile_keys)
      : heads(round_up(shape.heads, kHeadUnit)),
        queries(scratch.take<float>(heads * shape.head_dim)),
        weights(scratch.take<float>(heads)),
        keys(scratch.take<float>(int64_t{tile_keys} * shape.head_dim)),
        dots(scratch.take<float>(tile_keys * heads)) {}

  int64_t heads;   // with their padding
  float* queries;  // as panels
  float* weights;
  float* keys;  // [tile_keys, head_dim]
  float* dots;  // [tile_keys, heads]
};

struct ScoreTask {
  int sequence, row, first_key, end_key, tile_keys;
  float* scores;  // from that of first_key
};

}  // namespace tilewright::indexer::simd

namespace tilewright::cpu {

// Writes a run of one row's scores. The indices have been validated.
void indexer_scores(const indexer::Shape& shape, const tw::indexer::Args& args, const indexer::simd::ScoreTask& task,
                    const indexer::simd::Buffers& buffers);

}  // namespace tilewright::cpu
