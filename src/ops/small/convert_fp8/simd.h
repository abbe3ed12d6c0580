#pragma once

#include "core/dtype.h"
#include "templates/small/convert_fp8_args.h"

namespace tilewright::cpu {

void convert_fp8(const tw::convert_fp8::Args& args, DType from, DType to, int threads);

}  // namespace tilewright::cpu
