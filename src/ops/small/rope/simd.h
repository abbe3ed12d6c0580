#pragma once

#include "core/dtype.h"
#include "templates/small/rope_args.h"

namespace tilewright::cpu {

void rope(const tw::rope::Args& args, DType type, DType cache_type, bool adjacent, int threads);

}  // namespace tilewright::cpu
