#pragma once

#include <string>

// What the driver and a worker say to each other: a line of JSON each way. python/worker.py is the other worker.
//
//   {"do": "load", "problem", "copies", "scalars", "operands": [{"name", "dtype", "shape", "strides", "offset"}]}
//       -> "version", "variants" (a description of each way to run it), and optionally "tolerance" or "copied_bytes"
//   {"do": "time", and a Burst's fields}  -> a Timing's fields
//   {"do": "check", "variant"}            -> nothing; the outputs of one launch replace those in the operands' file
//
// Every reply has a "status", and a "reason" unless that is "ok".
namespace tilewright::peers {

// A socket, so that what a peer prints can't disturb the conversation.
constexpr int kChannelDescriptor = 3;
// A file in memory, with the problem's operands.
constexpr int kOperandsDescriptor = 4;

namespace status {
constexpr const char* kOk = "ok";
constexpr const char* kUnsuited = "unsuited";  // it isn't meant for such problems, which needs no mention
constexpr const char* kSkipped = "skipped";    // it has such a kernel, but not for this layout or feature
constexpr const char* kAbsent = "absent";
constexpr const char* kRefused = "refused";
constexpr const char* kCrashed = "crashed";  // a device fault counts, since the process can't use the device again
// The driver's own findings.
constexpr const char* kHung = "hung";
constexpr const char* kWrong = "wrong";
constexpr const char* kNotRun = "not run";
}  // namespace status

// Thrown when an implementation is out of the current problem.
struct Dropped {
  std::string status;
  std::string reason;
};

// What is enqueued for one sample, in this order.
struct Burst {
  int variant = 0;
  int fills = 0;  // of a large buffer, which keep the device busy while the host enqueues the rest
  int warm_launches = 0;
  int timed_launches = 1;
};

struct Timing {
  double device_us = 0;   // of the timed launches
  double prelude_us = 0;  // on the device, of all that came before them
  double host_us = 0;     // to enqueue the whole burst
};

// The buffer that a burst fills is this fraction of the device's memory.
constexpr int kFillsInMemory = 128;

}  // namespace tilewright::peers
