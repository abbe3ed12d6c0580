#pragma once

#include "ops/moe/shape.h"
#include "plan/checking/test_case.h"

namespace tilewright::moe {

// Fills the logits, or the ids and weights, at random. Exactly shape.active_experts() local experts get a token, so
// that the bytes that a run must read follow from its problem alone.
void draw_routing(const Shape& shape, TestCase& inputs, Random& random);

}  // namespace tilewright::moe
