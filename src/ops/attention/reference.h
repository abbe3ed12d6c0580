#pragma once

#include <cstdint>

#include "ops/attention/shape.h"
#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"

namespace tilewright::attention {

// Lengths and indices come from `before`, not from `shape`.
Verdict compare_with_reference(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage);

// The error of a log-sum-exp is absolute, since it is the relative error of the sum.
Verdict compare_lse(int64_t row, double actual, double expected);

}  // namespace tilewright::attention
