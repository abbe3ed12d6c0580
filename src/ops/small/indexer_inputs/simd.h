#pragma once

#include "core/dtype.h"
#include "templates/small/indexer_inputs_args.h"

namespace tilewright::indexer_inputs {

constexpr int kLargestHead = 576;

// What the template has as constants.
struct RowFormat {
  int head_dim, rotary_dim;
  bool adjacent;
  DType dtype, weights_dtype, table_dtype, out_dtype;
};

}  // namespace tilewright::indexer_inputs

namespace tilewright::cpu {

void prepare_indexer_inputs(const tw::indexer_inputs::Args& args, const indexer_inputs::RowFormat& format, int threads);

}  // namespace tilewright::cpu
