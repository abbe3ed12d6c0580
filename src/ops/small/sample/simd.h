#pragma once

#include "core/dtype.h"
#include "templates/small/sample_args.h"

namespace tilewright::cpu {

// Threads share out whole rows.
void sample(const tw::sample::Args& args, DType type, int threads);

}  // namespace tilewright::cpu
