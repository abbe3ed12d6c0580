#pragma once

#include <cstdint>
#include <span>

#include "core/dtype.h"

namespace tilewright::cpu {

// out = the sum of the terms, each `count` values of bf16 or fp16. It adds them in their order in fp32, and rounds
// once. `out` may be one of them.
void sum_terms(std::span<const uint16_t* const> terms, DType type, int64_t count, uint16_t* out);

}  // namespace tilewright::cpu
