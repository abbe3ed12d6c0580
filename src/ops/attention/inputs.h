#pragma once

#include <cstdint>

#include "ops/attention/shape.h"
#include "plan/checking/test_case.h"

namespace tilewright::attention {

// Scores have a deviation of 3 and sinks lie near the log-sum-exp, so that no feature can be dropped unnoticed. Pages
// are shuffled, and every slot that no query sees holds NaN.
TestCase make_inputs(const Shape& shape, const Signature& signature, uint64_t seed);

}  // namespace tilewright::attention
