#pragma once

#include "templates/small/args.h"

namespace tilewright::cpu {

void route(const tw::RouterArgs& args, int threads);

}  // namespace tilewright::cpu
