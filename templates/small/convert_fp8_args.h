#pragma once

#include "templates/small/args.h"

namespace tw::convert_fp8 {

struct Args {
  View codes, scales, out_codes, out_scales;
  int m, k;
  int block_rows, block;  // what one scale covers
};

}  // namespace tw::convert_fp8
