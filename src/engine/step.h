#pragma once

#include <cstdint>
#include <vector>

#include "engine/batch.h"
#include "engine/blueprint.h"

namespace tilewright {

// A batch on the device. Its sequences' tokens lie end to end.
struct Step {
  int64_t tokens() const { return token_ids.shape[0]; }
  int64_t sequences() const { return kv_lens.shape[0]; }
  int64_t sampled() const { return sampled_rows.shape[0]; }
  bool only_decodes() const { return tokens() == sequences(); }
  // This step's part of an activation.
  Tensor rows_of(const Tensor& activations) const { return activations.slice(0, 0, tokens()); }

  Queue queue;
  Tensor token_ids, positions, slots;  // [tokens]
  Tensor q_starts;                     // [sequences + 1]
  Tensor kv_lens;                      // [sequences]
  Tensor block_table;                  // [sequences, the most pages that one of them uses]
  // [sampled]: the rows whose logits are needed, and how to draw from them.
  Tensor sampled_rows, temperatures, top_k, top_p, min_p, seeds, draw_positions, sampling_slots, top_counts;
  Tensor penalties;          // [sampled, 3]
  Tensor token_counts;       // the step's count of tokens, as many times as the model asked
  bool reads_cache = false;  // whether any sequence has tokens from an earlier step
};

// Packs a batch, so that one copy takes all of it to the device.
class StepUploader {
 public:
  // Comes after the model's layers, which say what it must hold.
  explicit StepUploader(Blueprint& blueprint);

  Step upload(const Batch& batch, const Queue& queue);

 private:
  EngineLimits limits_;
  int64_t token_counts_;
  const Tensor& packed_;
  std::vector<std::byte> staging_;
};

}  // namespace tilewright
