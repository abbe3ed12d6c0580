#pragma once

#include "core/dtype.h"
#include "templates/small/quantize_args.h"

namespace tilewright::cpu {

// A scale covers block_rows x block values.
void quantize(const tw::quantize::Args& args, DType type, DType code_type, int block_rows, int block, int threads);

}  // namespace tilewright::cpu
