#pragma once

#include "templates/small/args.h"

namespace tw::activation {

struct Args {
  View gate, up, out;
  int tokens, inter;
};

}  // namespace tw::activation
