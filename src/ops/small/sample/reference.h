#pragma once

#include "plan/op.h"

namespace tilewright::sample {

// The error is the largest of a log-probability.
Verdict verify_outputs(const TestCase& before, const TestCase& after, Coverage coverage);

}  // namespace tilewright::sample
