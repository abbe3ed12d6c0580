#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace tilewright {

// The first field says what the others are.
using WorkerMessage = std::vector<std::string>;

// One end of a socket between two processes of the same program.
class Channel {
 public:
  // Takes over the descriptor.
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // Gives up if the other end has gone, or has not taken it all within `seconds`. `receive` will then tell.
  void send(const WorkerMessage& message, double seconds = std::numeric_limits<double>::infinity()) const;
  // Nothing if no whole message has come within `seconds`, or if none ever will.
  std::optional<WorkerMessage> receive(double seconds);
  bool is_closed() const { return closed_; }
  // Whether the other end has gone, or goes within `seconds`. Another thread may use the channel meanwhile.
  bool closes_within(double seconds) const;

 private:
  std::optional<WorkerMessage> take_message();

  int descriptor_;
  std::string received_;
  bool closed_ = false;
};

}  // namespace tilewright
