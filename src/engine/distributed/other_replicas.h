#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/engine_status.h"

// Both ends of what passes between rank 0 and the first ranks of the other replicas. Those take whole requests, and
// step at their own pace.
namespace tilewright {

class Cluster;
class Replica;
class World;

// Rank 0's end. With no cluster, or one replica, there are none.
class OtherReplicas {
 public:
  // They all begin with this status.
  OtherReplicas(Cluster* cluster, const EngineStatus& at_rest);
  // Lets them go.
  ~OtherReplicas();
  OtherReplicas(const OtherReplicas&) = delete;
  OtherReplicas& operator=(const OtherReplicas&) = delete;

  // As they last reported it.
  EngineStatus status() const;
  bool idle() const;
  void flush_cache();
  // Gives the request to the least busy, if that has fewer unfinished requests than `own`. Returns whether it did.
  bool take_if_less_busy(int64_t own, RequestId id, const Request& request);
  // Returns false if none of them has it.
  bool cancel(RequestId id);
  // Adds what they have done since the last call.
  void collect(StepResult& result, bool waits_briefly);

 private:
  struct Other {
    int rank;
    EngineStatus status;
    int64_t unfinished = 0;
    int64_t orders_given = 0, orders_done = 0;
    bool is_stepping = false;
  };

  void post(Other& other, std::string order);
  void take_report(int from, std::string report, StepResult& result);

  World* world_ = nullptr;
  std::vector<Other> others_;
  std::map<RequestId, Other*> owners_;
};

// The other end. Returns when it is let go.
void serve_rank_0(Replica& replica, World& world);

}  // namespace tilewright
