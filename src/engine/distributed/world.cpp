#include "engine/distributed/world.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>

#include "engine/distributed/mpi_calls.h"
#include "support/error.h"

namespace tilewright {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kForever = std::numeric_limits<double>::infinity();

// How a rank waits. It yields at first, and then sleeps for a share of the time so far.
struct WaitPolicy {
  double yields_for;
  double share;
};

// A long tensor moves in many rounds, each of which needs both ends awake.
constexpr WaitPolicy kForTensors{20e-3, 1.0 / 1000};
// The next command comes within a step, or else the engine is idle.
constexpr WaitPolicy kForMessages{2e-3, 1.0 / 50};
constexpr double kYieldsWhenCrowded = 100e-6;
constexpr double kShortestSleep = 30e-6, kLongestSleep = 5e-3;

template <class Condition>
bool wait_until(const Condition& holds, WaitPolicy policy, bool is_crowded, double limit = kForever) {
  const auto start = std::chrono::steady_clock::now();
  while (!holds()) {
    const double waited = Seconds(std::chrono::steady_clock::now() - start).count();
    if (waited > limit) return false;
    if (waited < (is_crowded ? kYieldsWhenCrowded : policy.yields_for)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(Seconds(std::clamp(waited * policy.share, kShortestSleep, kLongestSleep)));
    }
  }
  return true;
}

struct PendingMessage {
  Message message;
  mpi::Request request{};
};

// MPI counts bytes in an int.
template <class Start>
void start_in_pieces(std::span<const Transfer> transfers, const Start& start, std::vector<mpi::Request>& requests) {
  constexpr size_t kPiece = size_t{1} << 30;
  for (const auto& [peer, bytes] : transfers) {
    for (size_t first = 0; first < bytes.size(); first += kPiece) {
      requests.push_back(
          start(bytes.subspan(first, std::min(kPiece, bytes.size() - first)), peer, static_cast<int>(Topic::tensor)));
    }
  }
}

}  // namespace

struct World::State {
  void forget_sent(Topic topic) {
    outgoing[topic].remove_if([](PendingMessage& pending) { return mpi::is_done(pending.request); });
  }

  std::mutex mutex;  // for MPI, and for these
  std::map<Topic, std::list<PendingMessage>> outgoing;
  std::map<Topic, PendingMessage> incoming;
};

void World::require_support() {
  if (mpi::installation()) return;
  fail(ErrorKind::unsupported,
       "several ranks need MPI, and this program was built without it; install Open MPI (Debian's libopenmpi-dev), and "
       "build it again");
}

World::World() : state_(std::make_unique<State>()) {
  require_support();
  std::tie(rank_, size_) = mpi::start();
}

World::~World() = default;

void World::post(int to, Topic topic, std::string bytes) {
  const std::lock_guard lock(state_->mutex);
  state_->forget_sent(topic);
  PendingMessage& pending = state_->outgoing[topic].emplace_back(PendingMessage{{rank_, std::move(bytes)}});
  pending.request = mpi::start_send(std::as_bytes(std::span(pending.message.bytes)), to, static_cast<int>(topic));
}

void World::flush(Topic topic) {
  const auto all_have_left = [&] {
    const std::lock_guard lock(state_->mutex);
    state_->forget_sent(topic);
    return state_->outgoing[topic].empty();
  };
  wait_until(all_have_left, kForTensors, is_crowded_);
}

std::optional<Message> World::try_receive_from(int source, Topic topic) {
  const std::lock_guard lock(state_->mutex);
  auto found = state_->incoming.find(topic);
  if (found == state_->incoming.end()) {
    const auto envelope = mpi::peek(source, static_cast<int>(topic));
    if (!envelope) return std::nullopt;
    found =
        state_->incoming.emplace(topic, PendingMessage{{envelope->source, std::string(envelope->bytes, '\0')}}).first;
    found->second.request = mpi::start_receive(std::as_writable_bytes(std::span(found->second.message.bytes)),
                                               envelope->source, static_cast<int>(topic));
  }
  if (!mpi::is_done(found->second.request)) return std::nullopt;
  return std::move(state_->incoming.extract(found).mapped().message);
}

std::optional<Message> World::try_receive(Topic topic) { return try_receive_from(mpi::kAnySource, topic); }

std::optional<Message> World::receive_within(Topic topic, double seconds) {
  std::optional<Message> message;
  wait_until([&] { return (message = try_receive(topic)).has_value(); }, kForMessages, is_crowded_, seconds);
  return message;
}

Message World::receive(Topic topic) { return *receive_within(topic, kForever); }

std::vector<std::string> World::all_gather(const std::string& own) {
  for (int rank = 0; rank < size_; ++rank) post(rank, Topic::all_gather, own);
  std::vector<std::string> answers;
  for (int rank = 0; rank < size_; ++rank) {
    std::optional<Message> message;
    wait_until([&] { return (message = try_receive_from(rank, Topic::all_gather)).has_value(); }, kForMessages, true);
    answers.push_back(std::move(message->bytes));
  }
  flush(Topic::all_gather);
  return answers;
}

void World::exchange(std::span<const Transfer> sent, std::span<const Transfer> received) {
  std::vector<mpi::Request> requests;
  {
    const std::lock_guard lock(state_->mutex);
    start_in_pieces(received, mpi::start_receive, requests);
    start_in_pieces(sent, mpi::start_send, requests);
  }
  const auto all_are_done = [&] {
    const std::lock_guard lock(state_->mutex);
    while (!requests.empty() && mpi::is_done(requests.back())) requests.pop_back();
    return requests.empty();
  };
  wait_until(all_are_done, kForTensors, is_crowded_);
}

void World::finish() {
  const std::lock_guard lock(state_->mutex);
  mpi::finish();
}

}  // namespace tilewright
