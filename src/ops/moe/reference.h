#pragma once

#include "ops/moe/shape.h"
#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"

namespace tilewright::moe {

// Checks the routing alone, and then the output given that routing.
Verdict compare_with_reference(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage);

}  // namespace tilewright::moe
