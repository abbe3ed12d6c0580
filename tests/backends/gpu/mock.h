#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace tilewright::test {

// The state of a mock for both vendors' drivers. Its calls take turns. Memory is the host's,
// copies happen only when they are waited for, and kernels are recorded, not run.
struct Mock {
  static constexpr int kMaxCards = 8;
  static constexpr size_t kLargestAllocation = size_t{1} << 30;
  static constexpr size_t kRecordedArgumentBytes = 16;

  // Anything that has a handle.
  struct Object {
    std::string kind;  // "memory", "pinned", "stream", "module", "function", "event", "graph" or "executable"
    int card = 0;
    size_t bytes = 0;            // of memory; or the shared memory that a function may use
    const char* code = nullptr;  // of a module
    void* module = nullptr;      // of a function
    float recorded_at = -1;      // of an event
    bool complete = false, timed = true;
    void* stream = nullptr;                   // on which an event was recorded
    void* graph = nullptr;                    // that a stream is capturing
    std::vector<std::function<void()>> work;  // of a graph or an executable: each enqueues on `replaying_on`
  };

  struct Context {
    int card = 0;
    int references = 0;
  };

  struct Launch {
    void* function;
    std::array<unsigned, 3> grid;
    std::array<unsigned, 3> block;
    unsigned shared_bytes;
    void* stream;
    std::string arguments;
    bool early = false;
  };

  // What its cuTensorMapEncodeTiled puts in a map.
  struct TensorMap {
    void* base;
    int type, swizzle;
    unsigned rank;
    std::array<uint64_t, 5> sizes;
    std::array<uint64_t, 4> strides;
    std::array<uint32_t, 5> box;
  };

  // What a driver keeps for each thread. The fields of these names below are those of the thread that called last.
  struct PerThread {
    std::vector<Context*> context_stack;
    int hip_device = 0, capture_mode = 0;
  };

  // Set by a test.
  std::map<std::string, int> injected;  // the status that a call returns, by its name
  bool capturing = false;               // some stream is being captured, in the global mode
  int cards = 2;                        // of two kinds, in turn
  bool is_one_sliced_card = false;      // as under MIG
  std::map<int, int> attributes;        // of every CUDA card, by their numbers in cuda.h
  int driver_version = 12020;
  size_t free_bytes = size_t{40} << 30;
  std::vector<Context*> context_stack;
  int hip_device = 0;
  int capture_mode = 0;
  // If set, it gets each launch's arguments, and gives the work that then runs in stream order in place of the kernel.
  std::function<std::function<void()>(const void* arguments)> host_kernel;

  std::array<Context, kMaxCards> primary_contexts{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}};
  std::thread::id last_caller;
  std::map<std::thread::id, PerThread> other_callers;
  void* replaying_on = nullptr;
  std::map<void*, Object> objects;
  std::map<void*, std::vector<std::function<void()>>> queued;  // by stream
  std::vector<Launch> launches;                                // each takes a millisecond
  int library_kernels = 0;                                     // and so does each of these
  std::vector<std::string> misuses;                            // of the API, which a real driver would refuse
};

}  // namespace tilewright::test
