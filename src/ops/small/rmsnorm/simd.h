#pragma once

#include "core/dtype.h"
#include "templates/small/rmsnorm_args.h"

namespace tilewright::cpu {

// `scaling` and `block` are those of an FP8 `out_type`.
void rmsnorm(const tw::rmsnorm::Args& args, DType type, DType out_type, tw::Scaling scaling, int block, int threads);

}  // namespace tilewright::cpu
