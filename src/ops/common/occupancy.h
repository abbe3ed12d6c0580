#pragma once

#include "core/target.h"

namespace tilewright {

struct BlockNeeds {
  int threads;
  int shared_bytes;
  int registers;  // of one thread; an estimate, since cost models run before the compiler
};

// How many such blocks one SM runs at once. Zero if not even one fits.
int resident_blocks(const BlockNeeds& block, const Target& target);

}  // namespace tilewright
