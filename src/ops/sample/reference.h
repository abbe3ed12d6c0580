#pragma once

#include "ops/op.h"

namespace tilewright::sample {

// The error is the largest of a log-probability.
Verdict judge_outputs(const TestCase& before, const TestCase& after, Scrutiny scrutiny);

}  // namespace tilewright::sample
