#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "templates/small/route_args.h"

namespace tilewright::cpu {

void route_token(const tw::route::Args& args, DType logits_type, int64_t token);
void route(const tw::route::Args& args, DType logits_type, int threads);

}  // namespace tilewright::cpu
