#pragma once

#include <string>
#include <string_view>

#include "engine/collectives/links.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright {

// Each machine reads its own copy of a model. Every rank calls this, and unless all give the same `contents`, one
// throws.
inline void require_same_on_all_ranks(Links& links, std::string_view contents, std::string_view what) {
  constexpr size_t kDigits = 15;
  const int64_t hash = std::stoll(hash_text(contents).substr(0, kDigits), nullptr, 16);
  if (links.min_of_all_ranks(hash) == hash) return;
  fail(ErrorKind::invalid_input, "the ranks have different {}; every machine needs the same revision of the model",
       what);
}

}  // namespace tilewright
