#pragma once

#include <string>

#include "core/config.h"
#include "core/problem.h"
#include "core/target.h"

namespace tilewright {

// Where the problem lies among a target's tuned entries: the op's lookup key, less what that target's kernels ignore.
LookupKey lookup_key_of(const Problem& problem, const Target& target);

// The same for all the problems that one entry serves as `exact`.
std::string bucket_name(const Problem& problem, const Target& target);

}  // namespace tilewright
