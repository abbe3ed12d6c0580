#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/range.h"
#include "support/error.h"

namespace tilewright {

constexpr int64_t kMaxRanks = 1024;

// Parallel flags that contradict one another, or the model's sizes. Other values of those flags would do.
class ShardingError : public Error {
 public:
  explicit ShardingError(const std::string& message) : Error(ErrorKind::invalid_input, message) {}
};

// Tensor (TP), data (DP) and expert (EP) parallelism.
struct Parallelism {
  // DP attention groups: the sets of ranks within one replica that have their own requests and KV cache.
  int64_t attention_groups() const { return dp_attention ? dp_size : 1; }
  int64_t group_ranks() const { return tp_size / attention_groups(); }
  // Over all replicas.
  int64_t processes() const { return dp_attention ? tp_size : tp_size * dp_size; }
  // Whether no flag asks for a second device.
  bool is_one_device() const { return tp_size == 1 && dp_size == 1 && ep_size == 1 && moe_dense_tp_size <= 1; }
  bool uses_expert_parallelism() const { return expert_parallel || ep_size > 1; }
  bool replicates_dense() const { return moe_dense_tp_size == 1 && tp_size > 1; }

  // Throws ShardingError for what no model could use.
  void check() const;
  // As a user would type it.
  std::string flags() const;

  int64_t tp_size = 1;            // --tp-size
  int64_t dp_size = 1;            // --dp-size: replicas, or with dp_attention the attention groups
  bool dp_attention = false;      // --enable-dp-attention
  int64_t ep_size = 1;            // --ep-size
  bool expert_parallel = false;   // --enable-ep-moe
  int64_t moe_dense_tp_size = 0;  // --moe-dense-tp-size; zero means all ranks
};

// Partitions `total` into `parts` and gives the one at `index`. They differ by at most one, the larger first.
Range even_partition(int64_t total, int64_t parts, int64_t index);

// The ranks that a layer is sharded over, as one of them sees it.
struct RankGroup {
  // This rank's equal shard of `total`. Throws ShardingError, naming `what`, if there is none.
  Range shard(int64_t total, std::string_view what) const;
  // As `shard`, but with fewer than there are ranks, each is replicated, as the KV heads of GQA are.
  Range shard_or_replicate(int64_t total, std::string_view what) const;

  int64_t ranks = 1;
  int64_t rank = 0;
  int64_t tokens = 0;  // the maximum that the layer sees in a step
};

}  // namespace tilewright
