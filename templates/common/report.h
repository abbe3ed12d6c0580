#pragma once

#include "templates/common/bad_index.h"

namespace tw {

// `counts` is null if the caller wants no reports.
TW_DEVICE void report(BadIndexCounts* counts, BadIndex kind) {
  if (counts != nullptr) atomic_add(&counts->of[static_cast<int>(kind)], 1);
}

}  // namespace tw
