#pragma once

#include "core/dtype.h"
#include "templates/small/rope_args.h"

namespace tilewright::cpu {

// What the template has in its Spec.
struct RopeVariant {
  DType type, cache_type, table_type;
  bool adjacent, zero_centered, v_norm;
};

void rope(const tw::rope::Args& args, const RopeVariant& variant, int threads);

}  // namespace tilewright::cpu
