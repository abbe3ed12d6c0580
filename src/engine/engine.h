#pragma once

#include <string>

#include "engine/config/deployment.h"
#include "engine/distributed/remote_replicas.h"
#include "engine/replica.h"

namespace tilewright {

// Generates tokens for many requests at once, by continuous batching. Its owner drives it from one thread, a step at a
// time, and may add and cancel requests between steps. It deals in ids: text is the owner's business.
class Engine {
 public:
  // Downloads, loads, compiles and captures all that it will ever need. `runtime` must outlive it. With a cluster, this
  // is rank 0, the others are in run_worker, and `limits` are those of one attention group.
  Engine(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
         const RunOptions& options = {}, Cluster* cluster = nullptr);

  // Of each attention group. Resolved.
  const EngineLimits& limits() const { return runner().limits(); }
  const ModelRunner& runner() const { return replica_.runner(); }
  EngineStatus status() const;
  // Drops the prefixes that no running request shares.
  void flush_cache();
  // On one rank alone. CUDA graphs can be turned on only if they were at start-up.
  void set_launch_mode(const LaunchMode& launch_mode) { replica_.set_launch_mode(launch_mode); }

  // Throws `invalid_input` for a bad request, which affects no other.
  RequestId add(Request request);
  // Frees its pages at once, and it has no more outputs.
  void cancel(RequestId id);

  bool idle() const { return replica_.idle() && remotes_.idle(); }
  // Waits for one step. On a GPU the next one is running by then, so the owner's work until the next call is hidden.
  // Where only other replicas are busy, it waits for a moment at most.
  // Throws only if the device fails, which ends the engine's use. With a cluster, that ends all ranks instead.
  StepResult step();

 private:
  int64_t vocabulary_;
  bool has_tokenizer_;
  Replica replica_;
  RemoteReplicas remotes_;
  RequestId next_id_ = 0;
};

// On a rank other than 0, waits for the limits that its Engine was given.
EngineLimits limits_from_rank_0(Cluster& cluster);
// All that a rank other than 0 does, from loading its shard until rank 0's Engine is destroyed.
void run_worker(Cluster& cluster, const std::string& model, const std::string& device, const Deployment& deployment);

}  // namespace tilewright
