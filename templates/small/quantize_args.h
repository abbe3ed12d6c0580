#pragma once

#include "templates/formats/fp8_scale.h"
#include "templates/small/args.h"

namespace tw::quantize {

struct Args {
  View x, codes, scales;
  int m, k;
  ScaleRule rule;
};

}  // namespace tw::quantize
