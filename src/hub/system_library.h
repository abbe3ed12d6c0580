#pragma once

#include <string>
#include <string_view>

#include "support/shared_library.h"

namespace tilewright {

// One of the machine's libraries that only a download needs.
struct SystemLibrary {
  const char* variable;    // names another file
  const char* soname;      // tried first
  const char* built_with;  // it may lie outside the loader's path, as in a conda environment
  std::string_view packages;
};

// Throws NetworkError, which says what to install.
SharedLibrary load_library(const SystemLibrary& library);

template <class Signature>
Signature* function_of(const SharedLibrary& library, const char* name) {
  EntryPoint<Signature> entry;
  library.bind(entry, name);
  return entry.call;
}

}  // namespace tilewright
