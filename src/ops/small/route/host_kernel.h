#pragma once

#include <cstdint>

#include "templates/small/route_args.h"

namespace tilewright::cpu {

void route_token(const tw::route::Args& args, int64_t token);
void route(const tw::route::Args& args, int threads);

}  // namespace tilewright::cpu
