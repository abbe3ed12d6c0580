#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/run/step.h"
#include "engine/sampling/token_results.h"

namespace tilewright {

// Samples a step's tokens. A sequence with biases or penalties has a penalty row: a bias and a count for every token of
// the vocabulary. Each draw counts its own token there, so the host need not have seen it, and no step's cost grows
// with the history.
class Sampler {
 public:
  Sampler(ModelBuilder& builder, int64_t vocabulary);

  // Comes before a batch's launch. It copies, and waits for the stream, only for items that start and have a penalty
  // row.
  void fill_penalty_rows(const Batch& batch, const Queue& queue) const;
  // The same launches and buffers whatever the requests ask for, so it can be captured.
  void launch(const Step& step, const Tensor& logits) const;

  // For a batch that needs masks, in place of that launch or after one that had no penalty rows. `staging` has
  // staging_bytes(), and is in use until the step ends.
  void launch_masked(const Step& step, const Tensor& logits, const Batch& batch, const TokenMasks& masks,
                     const PinnedBuffer& staging) const;
  int64_t words_per_mask() const { return masks_.shape[1]; }
  int64_t staging_bytes() const { return masks_.extent_bytes() + masks_.shape[0] * int64_t{sizeof(int32_t)}; }

  // int32. It begins with the tokens that were drawn, one for each item that samples.
  const Tensor& results() const { return results_.words(); }
  // How many words of results() the batch needs on the host; none if it draws nothing.
  int64_t result_words(const Batch& batch) const;
  // A token for each item that samples, from a copy of those words. It reads none of the batch's spans.
  std::vector<SampledToken> read(const Batch& batch, std::span<const int32_t> words) const;

 private:
  void launch(const Operation& operation, const Step& step, const Tensor& logits,
              const std::optional<Tensor>& masks) const;

  const Operation& sample_;
  const Operation& masked_sample_;
  const Tensor& biases_;
  const Tensor& counts_;
  const Tensor& masks_;
  TokenResults results_;
};

}  // namespace tilewright
