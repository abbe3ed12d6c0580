#include "support/workers/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <string_view>

#include "support/clock.h"

// A field is its length and then its bytes. A message is a field that holds its fields.
namespace tilewright {
namespace {

void append_field(std::string& bytes, std::string_view field) {
  const size_t length = field.size();
  bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(field);
}

std::optional<std::string_view> take_field(std::string_view& bytes) {
  size_t length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  if (bytes.size() - sizeof length < length) return std::nullopt;
  const std::string_view field = bytes.substr(sizeof length, length);
  bytes.remove_prefix(sizeof length + length);
  return field;
}

}  // namespace

void Channel::send(const WorkerMessage& message, double seconds) const {
  std::string fields;
  for (const std::string& field : message) append_field(fields, field);
  std::string bytes;
  append_field(bytes, fields);
  const double ends = steady_seconds() + seconds;
  for (std::string_view left = bytes; !left.empty() && steady_seconds() < ends;) {
    constexpr int kTickMilliseconds = 100;
    pollfd writable{socket_.get(), POLLOUT};
    poll(&writable, 1, kTickMilliseconds);
    const ssize_t sent = ::send(socket_.get(), left.data(), left.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EINTR && errno != EAGAIN) return;
    if (sent > 0) left.remove_prefix(sent);
  }
}

std::optional<WorkerMessage> Channel::take_message() {
  std::string_view rest = received_;
  std::optional<std::string_view> fields = take_field(rest);
  if (!fields) return std::nullopt;
  WorkerMessage message;
  while (const auto field = take_field(*fields)) message.emplace_back(*field);
  received_.erase(0, received_.size() - rest.size());
  return message;
}

std::optional<WorkerMessage> Channel::receive(double seconds) {
  while (true) {
    if (auto message = take_message()) return message;
    pollfd readable{socket_.get(), POLLIN};
    if (closed_ || poll(&readable, 1, static_cast<int>(1000 * seconds)) <= 0) return std::nullopt;
    closed_ = !socket_.read_some(received_);
  }
}

bool Channel::closes_within(double seconds) const {
  pollfd hung_up{socket_.get(), POLLRDHUP};
  return poll(&hung_up, 1, static_cast<int>(1000 * seconds)) > 0;
}

}  // namespace tilewright
