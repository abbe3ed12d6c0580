#include "tests/engine/collectives/mock_network.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace tilewright::test {
namespace {

constexpr std::chrono::seconds kForEver{60};

// These two know only finite values, and an fp16 stays at its largest.
float value_of(uint16_t bits, int type) {
  if (type == kNcclBfloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  return std::bit_cast<float>((bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13) * 0x1p112F;
}

uint16_t bits_of(float value, int type) {
  const auto rounded = [](uint32_t bits, int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  };
  if (type == kNcclBfloat16) return rounded(std::bit_cast<uint32_t>(value), 16);
  const uint32_t magnitude = rounded(std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F), 13);
  return (std::signbit(value) ? 0x8000U : 0U) | std::min(magnitude, 0x7BFFU);
}

// Rounds after each addition, as a ring does.
void add(std::byte* to, const std::vector<std::byte>& from, int type) {
  for (size_t i = 0; i < from.size(); i += 2) {
    uint16_t sum = 0, term = 0;
    std::memcpy(&sum, to + i, 2);
    std::memcpy(&term, &from[i], 2);
    sum = bits_of(value_of(sum, type) + value_of(term, type), type);
    std::memcpy(to + i, &sum, 2);
  }
}

}  // namespace

bool Network::wait(std::unique_lock<std::mutex>& lock, int rank, const std::function<bool()>& is_ready) {
  changed_.notify_all();
  changed_.wait_for(lock, kForEver, [&] { return is_ready() || aborted_.contains(rank); });
  return is_ready();
}

std::string Network::join(int ranks, int rank, int card) {
  std::unique_lock lock(mutex_);
  if (!cards_.emplace(rank, card).second) return "a rank must join once";
  if (!wait(lock, rank, [&] { return std::ssize(cards_) == ranks; })) return "every rank must join";
  std::set<int> distinct;
  for (const auto& [peer, peers_card] : cards_) distinct.insert(peers_card);
  return distinct.size() == cards_.size() ? "" : "Duplicate GPU detected";
}

std::string Network::receive(std::unique_lock<std::mutex>& lock, int rank, const Transfer& transfer) {
  for (const auto& [peer, to] : transfer.takes) {
    std::deque<Message>& channel = channels_[{peer, rank, transfer.is_collective}];
    if (!wait(lock, rank, [&] { return !channel.empty(); })) return transfer.call + " waits for ever";
    const Message message = std::move(channel.front());
    channel.pop_front();
    if (message.terms != transfer.terms) return transfer.terms + " meets " + message.terms;
    if (transfer.summed_type >= 0 && peer != 0) {
      add(to.start, message.bytes, transfer.summed_type);
    } else {
      std::ranges::copy(message.bytes, to.start);
    }
    if (transfer.corrupts && to.size != 0) to.start[to.size - 1] ^= std::byte{0x20};
  }
  return {};
}

std::string Network::exchange(int rank, const std::vector<Transfer>& transfers) {
  std::unique_lock lock(mutex_);
  for (const Transfer& transfer : transfers) {
    for (const auto& [peer, from] : transfer.gives) {
      channels_[{rank, peer, transfer.is_collective}].push_back({transfer.terms, {from.start, from.start + from.size}});
    }
  }
  for (const Transfer& transfer : transfers) {
    if (std::string problem = receive(lock, rank, transfer); !problem.empty()) return problem;
  }
  // A send ends only when it has been received.
  for (const auto& [peer, card] : cards_) {
    const std::deque<Message>& channel = channels_[{rank, peer, false}];
    if (!wait(lock, rank, [&] { return channel.empty(); })) return "ncclSend waits for ever";
  }
  return {};
}

void Network::abort(int rank) {
  const std::lock_guard lock(mutex_);
  aborted_.insert(rank);
  changed_.notify_all();
}

}  // namespace tilewright::test
