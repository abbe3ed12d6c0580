#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tilewright {

// Between two ranks, messages of one topic arrive in the order in which they were posted.
enum class Topic { all_gather, request, command, reply, report, heartbeat, tensor };

struct Message {
  int from;
  std::string bytes;
};

struct Transfer {
  int peer;
  std::span<std::byte> bytes;
};

// All the processes that a launcher started together, over MPI. Safe across threads, with one thread for each topic.
//
// MPI's own waits would spin, so these poll, and sleep longer as they go on. None of them ends if the peer is gone:
// that is for the Watchdog.
class World {
 public:
  // Throws `unsupported` if the program was built without MPI.
  static void require_support();

  // Once in a process.
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Says that ranks outnumber the cores, so that one which waits should soon leave its core to the others.
  void set_crowded(bool is_crowded) { is_crowded_ = is_crowded; }

  // Returns at once. A long message moves on only during later calls.
  void post(int to, Topic topic, std::string bytes);
  // Waits until this topic's messages have left.
  void flush(Topic topic);
  std::optional<Message> try_receive(Topic topic);
  // As try_receive, but it waits for so long.
  std::optional<Message> receive_within(Topic topic, double seconds);
  Message receive(Topic topic);
  // What each rank gave, once all have called it.
  std::vector<std::string> all_gather(const std::string& own);

  // Waits for all of them. Both ends must give the same size, and an empty one is skipped.
  void exchange(std::span<const Transfer> sent, std::span<const Transfer> received);

  // Ends MPI, once all ranks have called it. A process that exits without it makes its launcher end the others.
  void finish();

 private:
  struct State;

  std::optional<Message> try_receive_from(int source, Topic topic);

  std::unique_ptr<State> state_;
  int rank_ = 0, size_ = 1;
  bool is_crowded_ = false;
};

}  // namespace tilewright
