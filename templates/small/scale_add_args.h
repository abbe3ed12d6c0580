#pragma once

#include "templates/common/bad_index.h"
#include "templates/small/args.h"

namespace tw::scale_add {

struct Args {
  View x, scales, y, out;
  const int32* scale_ids;
  int tokens, hidden, scale_rows;
  int heads;  // rows of each token
  BadIndexCounts* bad_indices;

  constexpr bool has_bad_id(int64 token) const {
    return scale_ids != nullptr && (scale_ids[token] < 0 || scale_ids[token] >= scale_rows);
  }
  constexpr float scale_of(int64 token) const {
    if (scales.data == nullptr || has_bad_id(token)) return 1;
    return *scales.at<float>(scale_ids == nullptr ? token : scale_ids[token]);
  }
};

}  // namespace tw::scale_add
