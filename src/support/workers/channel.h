#pragma once

#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/file_descriptor.h"

namespace tilewright {

// The first field says what the others are.
using WorkerMessage = std::vector<std::string>;

// One end of a socket between two processes of the same program.
class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  // Gives up if the other end has gone, or has not taken it all within `seconds`. `receive` will then tell.
  void send(const WorkerMessage& message, double seconds = std::numeric_limits<double>::infinity()) const;
  // Nothing if no whole message has come within `seconds`, or if none ever will.
  std::optional<WorkerMessage> receive(double seconds);
  bool is_closed() const { return closed_; }
  // Whether the other end has gone, or goes within `seconds`. Another thread may use the channel meanwhile.
  bool closes_within(double seconds) const;

 private:
  std::optional<WorkerMessage> take_message();

  FileDescriptor socket_;
  std::string received_;
  bool closed_ = false;
};

}  // namespace tilewright
