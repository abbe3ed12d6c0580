#pragma once

#include "text/grammar/limits.h"
#include "text/grammar/schema.h"

namespace tilewright::grammar {

// `oneOf` is enforced as `anyOf`, which is right only if no value meets two alternatives. This refuses the list unless
// that is plain from their types, their constants, or the constants of a property that they require.
void check_alternatives_exclude_each_other(const Schema& alternatives, const Schema& root, Budget& budget);

}  // namespace tilewright::grammar
