#pragma once

#include "ops/checking/test_case.h"
#include "ops/checking/verdict.h"
#include "ops/moe/shape.h"

namespace tilewright::moe {

// Checks the routing alone, and then the output given that routing.
Verdict compare_with_reference(const Shape& shape, const TestCase& before, const TestCase& after, Scrutiny scrutiny);

}  // namespace tilewright::moe
