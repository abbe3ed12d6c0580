#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/subprocess.h"
#include "support/workers/channel.h"

// A process that answers requests, so that whatever goes wrong in one costs only that process. It is a program started
// afresh, since a forked GPU context is unusable. It leads a process group, which keeps Ctrl-C from it and lets its own
// children, such as a compiler, be ended with it.
namespace tilewright {

// What a wait throws once Worker::Options::should_stop says so. It is no Error, since no request is to blame.
struct Stopped : std::exception {
  const char* what() const noexcept override { return "stopped"; }
};

// How often a wait polls for a reason to stop.
constexpr double kTickSeconds = 0.1;

// The parent's side.
class Worker {
 public:
  struct Options {
    // The path and the arguments of a program that calls `serve_parent`.
    std::vector<std::string> command;
    // For temporary files, which a worker that is killed can't remove. Empty means the usual place.
    std::filesystem::path scratch_folder;
    // Is asked several times a second, from any thread.
    std::function<bool()> should_stop = [] { return false; };
  };

  explicit Worker(Options options) : options_(std::move(options)) {}

  // Starts the process if there is none. Throws the Error that the request threw there. If the process dies or takes
  // more than `seconds`, it is ended, and this throws a `device` error.
  WorkerMessage ask(const WorkerMessage& request, double seconds);
  bool is_running() const { return channel_.has_value(); }
  // Kills the process and its children. Returns how it ended, like "crashed (Segmentation fault)".
  std::string end();

 private:
  void start();
  WorkerMessage next_message(double ends, double seconds);

  Options options_;
  std::optional<Channel> channel_;
  std::optional<Subprocess> process_;
};

// The worker's side. Its log goes to the parent, and it dies with the parent, whatever `answer` is doing then.
[[noreturn]] void serve_parent(const std::function<WorkerMessage(const WorkerMessage&)>& answer);

}  // namespace tilewright
