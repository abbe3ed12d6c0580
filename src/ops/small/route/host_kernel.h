#pragma once

#include <cstdint>

#include "templates/small/route_args.h"

namespace tilewright::cpu {

void route_token(const tw::RouteArgs& args, int64_t token);
void route(const tw::RouteArgs& args, int threads);

}  // namespace tilewright::cpu
