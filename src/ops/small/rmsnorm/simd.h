#pragma once

#include "core/dtype.h"
#include "templates/small/rmsnorm_args.h"

namespace tilewright::cpu {

void rmsnorm(const tw::rmsnorm::Args& args, DType type, int threads);

}  // namespace tilewright::cpu
