#pragma once

#include <cstdint>
#include <vector>

#include "engine/models/model.h"
#include "engine/sampling/token_results.h"

namespace tilewright {

// Gives the log-probabilities of prompts' tokens. It computes their logits a few rows at a time, where the step's own
// were, so its memory doesn't grow with the prompt.
class PromptScorer {
 public:
  PromptScorer(Blueprint& blueprint, int64_t vocabulary);

  // Comes after the batch's draws are launched, and before the next step. It waits for the device only if some item has
  // tokens to score.
  std::vector<PromptScores> operator()(const Batch& batch, const Model& model, const Queue& queue) const;

 private:
  // `first_row` is the step's row of the item's first token.
  PromptScores score(const BatchItem& item, int64_t first_row, const Model& model, const Queue& queue) const;

  int64_t logit_rows_;
  const Operation& score_;
  const Tensor& top_counts_;
  TokenResults results_;
};

}  // namespace tilewright
