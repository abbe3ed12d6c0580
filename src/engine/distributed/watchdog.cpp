#include "engine/distributed/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <new>

#include "engine/distributed/message.h"
#include "support/log.h"

namespace tilewright {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kBeatSeconds = 0.1;
constexpr double kLongestSilence = 10;
constexpr double kSuspiciousSilence = 0.5, kSuspicionSeconds = 2;

enum class Beat { alive, failed, exit };

Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
  return no_memory ? Error(ErrorKind::out_of_memory, "out of host memory")
                   : Error(ErrorKind::internal, exception.what());
}

[[noreturn]] void wait_for_the_end() {
  while (true) pause();
}

}  // namespace

Watchdog::Watchdog(World& world, const LauncherSocket* launcher_socket, double step_seconds, Reporter reporter)
    : world_(world),
      launcher_socket_(launcher_socket),
      step_seconds_(step_seconds),
      reporter_(std::move(reporter)),
      silence_(world.size()) {
  for (int rank = 0; rank < world.size(); ++rank) {
    if ((rank == 0) != (world.rank() == 0)) peers_.push_back(rank);
  }
  if (launcher_socket_ != nullptr) launcher_socket_->send({LauncherSocket::Note::Kind::rank, world.rank()});
  heartbeat_thread_ = repeat(&Watchdog::exchange_heartbeats);
  monitor_thread_ = repeat(&Watchdog::monitor);
}

void Watchdog::stop() {
  {
    const std::lock_guard lock(mutex_);
    must_stop_ = true;
  }
  wake_.notify_all();
  if (heartbeat_thread_.joinable()) heartbeat_thread_.join();
  if (monitor_thread_.joinable()) monitor_thread_.join();
}

std::thread Watchdog::repeat(void (Watchdog::*beat)(double)) {
  const auto is_stopped_within_a_beat = [this] {
    std::unique_lock lock(mutex_);
    return wake_.wait_for(lock, Seconds(kBeatSeconds), [this] { return must_stop_; });
  };
  return std::thread([this, beat, is_stopped_within_a_beat] {
    try {
      for (auto last = std::chrono::steady_clock::now(); !is_stopped_within_a_beat();) {
        const auto now = std::chrono::steady_clock::now();
        // Time in which this process didn't run counts for little, so a job that is suspended whole can resume.
        (this->*beat)(std::min(Seconds(now - std::exchange(last, now)).count(), 2 * kBeatSeconds));
      }
    } catch (const Error& error) {
      if (world_.rank() == 0) raise(error);
      log_at(LogLevel::error, "{}", error.what());
      std::_Exit(EXIT_FAILURE);
    }
  });
}

void Watchdog::exchange_heartbeats(double /*seconds*/) {
  while (std::optional<Message> message = world_.try_receive(Topic::heartbeat)) on_heartbeat(std::move(*message));
  send_to_peers(MessageWriter().put(Beat::alive).take());
}

void Watchdog::send_to_peers(const std::string& beat) {
  for (const int peer : peers_) world_.post(peer, Topic::heartbeat, beat);
}

void Watchdog::monitor(double seconds) {
  check_launcher();
  check_silence(seconds);
  check_step(seconds);
}

void Watchdog::on_heartbeat(Message message) {
  silence_[message.from] = 0;
  MessageReader reader(std::move(message.bytes));
  const auto beat = reader.get<Beat>();
  if (beat == Beat::exit) std::_Exit(reader.get<int>());
  if (beat != Beat::failed) return;
  const auto kind = reader.get<ErrorKind>();
  raise({kind, fmt::format("rank {}: {}", message.from, reader.get_text())});
}

void Watchdog::check_launcher() {
  const auto note = launcher_socket_ == nullptr ? std::nullopt : launcher_socket_->try_receive();
  if (!note) return;
  if (world_.rank() != 0) std::_Exit(EXIT_FAILURE);
  if (note->kind == LauncherSocket::Note::Kind::closed) raise({ErrorKind::device, "the ranks' launcher has died"});
  raise({ErrorKind::device, note->value < 0 ? "a rank has died" : fmt::format("rank {} has died", note->value)});
}

void Watchdog::suspect_a_death() {
  if (launcher_socket_ == nullptr) suspicious_for_ = kSuspicionSeconds;
}

void Watchdog::check_silence(double seconds) {
  const bool is_suspicious = suspicious_for_.fetch_sub(seconds) > 0;
  const double limit = std::min(is_suspicious ? kSuspiciousSilence : kLongestSilence, step_seconds_);
  if (peers_.empty()) return;
  for (const int peer : peers_) silence_[peer] += seconds;
  const int quietest = *std::ranges::max_element(peers_, {}, [this](int peer) { return silence_[peer].load(); });
  if (silence_[quietest] <= limit) return;
  tilewright::fail(ErrorKind::device, "rank {} has died or stalled: it was silent for {} s", quietest, limit);
}

void Watchdog::check_step(double seconds) {
  without_progress_ = has_progressed_.exchange(false) || !is_in_step_ ? 0 : without_progress_ + seconds;
  if (without_progress_ <= step_seconds_) return;
  raise({ErrorKind::device,
         fmt::format("a rank has stalled: a step made no progress for {} s, which is the --watchdog-timeout",
                     step_seconds_)});
}

void Watchdog::raise(const Error& error) {
  const bool is_first = !has_failed_.exchange(true);
  if (world_.rank() == 0) is_first ? exit(reporter_(error)) : wait_for_the_end();
  if (!is_first) return;
  send_to_peers(MessageWriter().put(Beat::failed).put(error.kind()).put_list(std::string_view(error.what())).take());
}

void Watchdog::fail(const std::exception& exception) {
  raise(as_error(exception));
  wait_for_the_end();
}

void Watchdog::exit(int status) {
  has_failed_ = true;
  if (launcher_socket_ != nullptr) launcher_socket_->send({LauncherSocket::Note::Kind::status, status});
  // If MPI fails or hangs, they will notice the silence.
  const auto told =
      std::async(std::launch::async, [&] { send_to_peers(MessageWriter().put(Beat::exit).put(status).take()); });
  told.wait_for(Seconds(kBeatSeconds));
  std::_Exit(status);
}

}  // namespace tilewright
