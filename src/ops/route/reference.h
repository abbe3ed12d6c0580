#pragma once

#include "ops/op.h"

namespace tilewright::route {

Verdict judge_routing(const Problem& problem, const TestCase& before, const TestCase& after);

}  // namespace tilewright::route
