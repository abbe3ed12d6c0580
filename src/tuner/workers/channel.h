#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tilewright::tuner {

// The first field says what the others are.
using Message = std::vector<std::string>;

// One end of a socket between two processes of the same program.
class Channel {
 public:
  // Takes over the descriptor.
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // If the other end has gone, `receive` will tell.
  void send(const Message& message) const;
  // Nothing if no whole message has come within `seconds`, or if none ever will.
  std::optional<Message> receive(double seconds);
  bool is_closed() const { return closed_; }
  // Returns when the other end has gone. Another thread may use the channel meanwhile.
  void wait_until_closed() const;

 private:
  std::optional<Message> take_message();

  int descriptor_;
  std::string received_;
  bool closed_ = false;
};

}  // namespace tilewright::tuner
