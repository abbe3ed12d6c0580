#pragma once

#include <memory>
#include <string>
#include <vector>

#include "jit/compiler.h"

namespace tilewright {

// The compiler that builds kernels for `emu`: TILEWRIGHT_CXX, or else the first of c++, g++ and clang++ on PATH.
// Throws `unsupported`, with the reason, if there is none that works.
std::unique_ptr<Compiler> find_host_compiler();

// The same for every host compiler, so that they can be part of a cache key.
std::vector<std::string> host_compiler_options();

}  // namespace tilewright
