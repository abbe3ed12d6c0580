#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/weights/weight_source.h"
#include "support/error.h"

namespace tilewright {

constexpr int64_t kMaxRanks = 1024;

// Parallel flags that contradict one another, or the model's sizes. Other values of those flags would do.
class SplitError : public Error {
 public:
  explicit SplitError(const std::string& message) : Error(ErrorKind::invalid_input, message) {}
};

// How a model is spread over devices.
struct Parallelism {
  // The sets of ranks that have their own requests and KV cache, within one replica.
  int64_t attention_groups() const { return data_attention ? data : 1; }
  int64_t group_ranks() const { return ranks / attention_groups(); }
  // Over all replicas.
  int64_t processes() const { return data_attention ? ranks : ranks * data; }
  // Whether no flag asks for a second device.
  bool is_one_device() const { return ranks == 1 && data == 1 && expert == 1 && dense <= 1; }
  bool splits_experts() const { return expert_parallel || expert > 1; }
  bool replicates_dense() const { return dense == 1 && ranks > 1; }

  // Throws SplitError for what no model could use.
  void check() const;
  // As a user would type it.
  std::string flags() const;

  int64_t ranks = 1;             // --tp-size
  int64_t data = 1;              // --dp-size: replicas, or with data_attention the attention groups
  bool data_attention = false;   // --enable-dp-attention
  int64_t expert = 1;            // --ep-size
  bool expert_parallel = false;  // --enable-ep-moe
  int64_t dense = 0;             // --moe-dense-tp-size; zero means all ranks
};

// The part of `total` at `index`, of `parts` that differ by at most one, the larger first.
Range even_part(int64_t total, int64_t parts, int64_t index);

// The ranks that split a layer between them, as one of them sees it.
struct RankGroup {
  // This rank's equal part of `total`. Throws SplitError, naming `what`, if there is none.
  Range share(int64_t total, std::string_view what) const;
  // As `share`, but where there are fewer than ranks, several ranks hold the same one.
  Range share_or_repeat(int64_t total, std::string_view what) const;

  int64_t ranks = 1;
  int64_t rank = 0;
  int64_t tokens = 0;  // the most that the layer sees in a step
};

}  // namespace tilewright
