#pragma once

#include <sys/types.h>

#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/environment.h"
#include "tuner/workers/channel.h"

// A process that answers requests, so that whatever goes wrong in one costs only that process. It is a program started
// afresh, since a forked GPU context is unusable. It leads a process group, which keeps Ctrl-C from it and lets its own
// children, such as a compiler, be ended with it.
namespace tilewright::tuner {

// A worker's only argument.
constexpr std::string_view kWorkerFlag = "--tuner-worker";

struct WorkerOptions {
  // Given kWorkerFlag, it calls `serve`.
  std::filesystem::path program = "/proc/self/exe";
  std::filesystem::path cache_folder = default_cache_folder();
  // For temporary files, which a worker that is killed can't remove. Empty means the usual place.
  std::filesystem::path scratch_folder;
  // Every time limit follows from this one, which is for compiling a kernel.
  double timeout_seconds = 60;
  // Is asked several times a second, from any thread.
  std::function<bool()> should_stop = [] { return false; };
};

// What a wait throws once WorkerOptions::should_stop says so. It is no Error, since no candidate is to blame.
struct Stopped : std::exception {
  const char* what() const noexcept override { return "stopped"; }
};

// How often a wait looks up.
constexpr double kTickSeconds = 0.1;

// The parent's side.
class Worker {
 public:
  explicit Worker(WorkerOptions options) : options_(std::move(options)) {}
  ~Worker() { end(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Starts the process if there is none. Throws the Error that the request threw there. If the process dies or takes
  // more than `seconds`, it is ended, and this throws a `device` error.
  Message ask(const Message& request, double seconds);
  bool is_running() const { return channel_.has_value(); }
  // Kills the process and its children. Returns how it ended, like "crashed (Segmentation fault)".
  std::string end();

 private:
  void start();
  Message next_message(double ends, double seconds);

  WorkerOptions options_;
  std::optional<Channel> channel_;
  pid_t process_ = 0;
};

// The worker's side. Its log goes to the parent, and it dies with the parent, whatever `answer` is doing then.
[[noreturn]] void serve(const std::function<Message(const Message&)>& answer);

}  // namespace tilewright::tuner
