#pragma once

#include "plan/op.h"

namespace tilewright::sample {

// The rows of a case go round this many kinds of settings.
constexpr int64_t kKindsOfRow = 12;

TestCase make_inputs(const Signature& signature, uint64_t seed);

}  // namespace tilewright::sample
