#pragma once

#include "templates/common/bad_index.h"
#include "templates/small/args.h"

namespace tw::rope {

struct Args {
  View q, k, v, cos_sin, k_cache, v_cache;
  const int32* positions;
  const int32* slots;
  const float* k_scale;
  const float* v_scale;
  int tokens, table_rows, pages, page;
  int heads;  // 0 if q is absent
  int kv_heads, head_dim, v_dim, rotary_dim;
  BadIndexCounts* bad_indices;

  constexpr bool has_slot(int slot) const { return slot >= 0 && slot / page < pages; }
  constexpr bool has_position(int position) const { return position >= 0 && position < table_rows; }
};

}  // namespace tw::rope
