#pragma once

#include "ops/indexer/shape.h"
#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"

namespace tilewright::indexer {

// Weights of both signs, a scale of its own for each key, and keys that repeat, so that ties fall on the cut.
TestCase make_inputs(const Shape& shape, const Signature& signature, uint64_t seed);

// Each row must be the float64 top-k, but for keys whose scores lie within rounding of one another. Identical keys get
// no such slack. The error is how far the best key left out beats the worst one listed, over the row's RMS score.
// With top=0, each logit must be within that rounding, and the error is the worst row's relative L2 error.
Verdict compare_with_reference(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage);

}  // namespace tilewright::indexer
