#pragma once

#include <set>
#include <string>

#include "core/problem.h"

namespace tilewright::cli {

// What all the buckets of a problem have in common, in words.
struct ShapeTitle {
  // `weights` are the names that a model has for a GEMM's, if any.
  ShapeTitle(const Problem& problem, const std::set<std::string>& weights);

  std::string name;     // like "GEMM: down_proj" or "Decode attention"
  std::string details;  // like "N 576, K 1536, bf16"
};

}  // namespace tilewright::cli
