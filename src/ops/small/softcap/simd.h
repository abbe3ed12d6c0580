#pragma once

#include "core/dtype.h"
#include "templates/small/softcap_args.h"

namespace tilewright::cpu {

void softcap(const tw::softcap::Args& args, DType type, int threads);

}  // namespace tilewright::cpu
