#pragma once

#include "templates/common/bad_index.h"
#include "templates/common/divisor.h"
#include "templates/formats/fp8_scale.h"
#include "templates/small/args.h"

namespace tw::indexer_inputs {

// That share a row on a GPU: one for each run, up to the smallest wave of any card.
constexpr int lanes_for(int head_dim) {
  int lanes = 1;
  while (lanes < 32 && lanes * kRunLength < head_dim) lanes *= 2;
  return lanes;
}

struct Args {
  View q, k, weights, cos_sin, q_out, weights_out, k_cache, k_scales;
  const float* k_norm;
  const float* k_bias;
  const int32* positions;  // null if nothing is rotated
  const int32* slots;
  float epsilon, scale;
  ScaleRule rule;
  int tokens, table_rows, pages, page;
  Divisor token_rows;  // one for each head of q, and then one for k
  BadIndexCounts* bad_indices;

  constexpr bool has_slot(int slot) const { return slot >= 0 && slot / page < pages; }
  constexpr bool rotates(int64 token) const {
    return positions != nullptr && positions[token] >= 0 && positions[token] < table_rows;
  }
  constexpr int heads() const { return token_rows.value - 1; }
  constexpr int rows() const { return tokens * token_rows.value; }
};

}  // namespace tw::indexer_inputs
