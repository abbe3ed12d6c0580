#pragma once

#include "core/dtype.h"
#include "templates/attention/args.h"

namespace tilewright::cpu {

void merge(const tw::attention::MergeArgs& args, DType type, DType out_type, int threads);

}  // namespace tilewright::cpu
