#pragma once

#include "core/dtype.h"
#include "templates/small/activation_args.h"
#include "templates/small/activation_constants.h"

namespace tilewright::cpu {

void activation(const tw::activation::Args& args, DType type, tw::Activation kind, int threads);

}  // namespace tilewright::cpu
