#pragma once

#include "plan/op.h"

namespace tilewright::route {

Verdict verify_routing(const Problem& problem, const TestCase& before, const TestCase& after);

}  // namespace tilewright::route
