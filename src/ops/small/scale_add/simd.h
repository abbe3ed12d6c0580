#pragma once

#include "core/dtype.h"
#include "templates/small/args.h"

namespace tilewright::cpu {

void scale_add(const tw::ScaleAddArgs& args, DType type, int threads);

}  // namespace tilewright::cpu
