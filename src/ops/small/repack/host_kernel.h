#pragma once

#include "templates/formats/checkpoint_layouts.h"
#include "templates/small/repack_args.h"

namespace tilewright::cpu {

void repack(const tw::repack::Args& args, tw::CheckpointLayout layout, int threads);

}  // namespace tilewright::cpu
