#pragma once

#include "templates/common/types.h"

// How block FP8 is scaled, for host and device.
namespace tw {

constexpr uint32 kFractionBits = 0x7fffff;  // of a float

// What a block's largest magnitude maps to. That of e4m3fnuz stops short of its maximum, 240, as vLLM's and SGLang's
// does; both formats then have the same steps.
template <class Code>
constexpr float kQuantMax = kSame<Code, e4m3fn> ? 448.0F : 224.0F;

// How a block's largest magnitude becomes its scale.
struct ScaleRule {
  float min_magnitude = 0;
  bool power_of_two = false;  // rounds the scale up to one
};

}  // namespace tw
