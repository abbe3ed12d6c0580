#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/collectives/communicators.h"
#include "engine/config/parallelism.h"
#include "engine/distributed/watchdog.h"

namespace tilewright {

// This process's place among all those of a deployment. Replica r is the ranks from r * --tp-size on.
class Cluster {
 public:
  // Joins the others. `launcher_socket` is null under an outside launcher.
  Cluster(const Parallelism& parallelism, const LauncherSocket* launcher_socket, double watchdog_seconds,
          Watchdog::Reporter reporter);

  World& world() { return world_; }
  Watchdog& watchdog() { return watchdog_; }
  const Parallelism& parallelism() const { return parallelism_; }
  int rank_in_replica() const { return static_cast<int>(world_.rank() % parallelism_.tp_size); }
  int first_of_replica() const { return world_.rank() - rank_in_replica(); }

  // Every rank calls each of the rest, in the same order.

  // Checks that the ranks belong together, and divides the cores that several may use. Comes before a device opens.
  void handshake();
  // The device that this rank opens, when the user has named `asked`.
  std::string device_name(std::string_view asked) const;
  std::unique_ptr<Communicators> connect(Device& device);
  // The minimum of the ranks' values.
  int64_t min(int64_t value);
  void wait_for_all() { min(0); }
  // For an orderly end, with this exit status.
  void finish(int status);

 private:
  std::unique_ptr<Communicator> over_host(Device& device, Range ranks);

  Parallelism parallelism_;
  const LauncherSocket* launcher_socket_;
  World world_;
  Watchdog watchdog_;
  int machine_ranks_ = 0, rank_on_machine_ = 0;
};

}  // namespace tilewright
