#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/problem.h"
#include "core/target.h"

namespace tilewright {

class ModelBuilder;

// What one rank launches in one step, of the ops that can be tuned. Every sequence has a full context.
struct ModelStep {
  enum class Kind {
    decode,   // a token for each of several sequences
    prefill,  // the last tokens of one prompt
  };
  struct Launches {
    Problem bucket;
    int64_t count = 0;
  };

  Kind kind = Kind::decode;
  int64_t tokens = 0;
  std::vector<Launches> launches;
};

// Steps of a few sizes, from which the times of single launches add up to a model's.
struct ModelSteps {
  static ModelSteps of(const ModelBuilder& builder, const Target& target);

  // The names of the weights that a GEMM multiplies by, like "down_proj". Any of its buckets finds them.
  std::set<std::string> weights_of(const Problem& problem) const;

  int64_t context = 0;
  std::vector<ModelStep> steps;       // decode and then prefill, smallest first
  std::string why_incomplete;         // a sentence, if a kind of step is missing
  std::set<std::string> untuned_ops;  // which the steps leave out
  std::map<std::string, std::set<std::string>> weights_by_shape;
};

}  // namespace tilewright
