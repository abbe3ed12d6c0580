#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/distributed/launcher_socket.h"
#include "engine/distributed/world.h"
#include "support/error.h"

namespace tilewright {

// Ends all ranks when one fails, dies or stalls. Rank 0 and each other rank send one another heartbeats on one thread.
// Another keeps the time and ends the process, since any thread that calls MPI may be stuck there once a peer is gone.
class Watchdog {
 public:
  // Called once, on rank 0 and on any thread, to tell users. Returns the exit status.
  using Reporter = std::function<int(const Error&)>;

  // While one lives, the rank is in a step, and must make progress.
  class Step {
   public:
    explicit Step(Watchdog& watchdog) : watchdog_(watchdog) {
      watchdog_.note_progress();
      watchdog_.is_in_step_ = true;
    }
    ~Step() { watchdog_.is_in_step_ = false; }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;

   private:
    Watchdog& watchdog_;
  };

  // `launcher_socket` is null under an outside launcher.
  Watchdog(World& world, const LauncherSocket* launcher_socket, double step_seconds, Reporter reporter);
  ~Watchdog() { stop(); }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  void note_progress() { has_progressed_ = true; }
  // On rank 0, after SIGTERM or SIGINT. That is how mpirun says that a rank has died, a second before it kills the
  // rest.
  void suspect_a_death();
  // On any rank. A step that fails calls it before its ModelRunner is destroyed, since that waits for the device, whose
  // kernels may be waiting for other ranks.
  [[noreturn]] void fail(const std::exception& exception);
  // On rank 0: ends all ranks at once.
  [[noreturn]] void exit(int status);
  // For an orderly end.
  void stop();

 private:
  // Calls `beat` with the seconds since its last call, until `stop`.
  std::thread repeat(void (Watchdog::*beat)(double));
  void exchange_heartbeats(double seconds);
  void send_to_peers(const std::string& beat);
  void monitor(double seconds);
  void on_heartbeat(Message message);
  void check_launcher();
  void check_silence(double seconds);
  void check_step(double seconds);
  // As `fail`, but on ranks other than 0 it returns.
  void raise(const Error& error);

  World& world_;
  const LauncherSocket* launcher_socket_;
  double step_seconds_;
  Reporter reporter_;
  std::vector<int> peers_;
  std::vector<std::atomic<double>> silence_;  // by rank
  double without_progress_ = 0;
  std::atomic<double> suspicious_for_ = 0;
  std::atomic<bool> is_in_step_ = false, has_progressed_ = false, has_failed_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool must_stop_ = false;
  std::thread heartbeat_thread_, monitor_thread_;
};

}  // namespace tilewright
