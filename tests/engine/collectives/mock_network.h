#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

namespace tilewright::test {

// The types, as nccl.h numbers them.
constexpr int kNcclUint8 = 1, kNcclFloat16 = 6, kNcclBfloat16 = 9;

// One call by one rank, as the bytes that it gives to each rank and takes from each.
struct Transfer {
  struct Bytes {
    std::byte* start = nullptr;
    size_t size = 0;
  };

  std::string call;
  std::string terms;  // on which both ends must agree
  bool is_collective = true;
  int summed_type = -1;  // if what it takes is to be added up
  bool corrupts = false;
  std::map<int, Bytes> gives, takes;
};

// Connects the ranks of one communicator. Its methods return what went wrong, or nothing.
class Network {
 public:
  std::string join(int ranks, int rank, int card);
  // Makes the transfers progress together, as a group does.
  std::string exchange(int rank, const std::vector<Transfer>& transfers);
  // Ends the rank's waits.
  void abort(int rank);

 private:
  struct Message {
    std::string terms;
    std::vector<std::byte> bytes;
  };
  // From, to, and whether it is for collectives.
  using Channel = std::tuple<int, int, bool>;

  std::string receive(std::unique_lock<std::mutex>& lock, int rank, const Transfer& transfer);
  bool wait(std::unique_lock<std::mutex>& lock, int rank, const std::function<bool()>& is_ready);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, int> cards_;  // by rank
  std::set<int> aborted_;
  std::map<Channel, std::deque<Message>> channels_;
};

}  // namespace tilewright::test
