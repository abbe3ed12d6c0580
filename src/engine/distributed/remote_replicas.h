#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/engine_status.h"

// Both ends of what passes between rank 0 and the first ranks of the other data-parallel replicas. Those take whole
// requests, and step at their own pace.
namespace tilewright {

class Cluster;
class Replica;
class World;

// Rank 0's end. With no cluster, or one replica, there are none.
class RemoteReplicas {
 public:
  // They all begin with this status.
  RemoteReplicas(Cluster* cluster, const EngineStatus& at_rest);
  // Tells them to stop.
  ~RemoteReplicas();
  RemoteReplicas(const RemoteReplicas&) = delete;
  RemoteReplicas& operator=(const RemoteReplicas&) = delete;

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
  struct Remote {
    int rank;
    EngineStatus status;
    int64_t unfinished = 0;
    int64_t commands_sent = 0, commands_done = 0;
    bool is_stepping = false;
  };

  void post(Remote& remote, std::string command);
  void take_report(int from, std::string report, StepResult& result);

  World* world_ = nullptr;
  std::vector<Remote> remotes_;
  std::map<RequestId, Remote*> owners_;
};

// The other end. Returns when it is told to stop.
void serve_rank_0(Replica& replica, World& world);

}  // namespace tilewright
