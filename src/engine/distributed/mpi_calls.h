#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// All that the engine uses of MPI, so that one file knows its header, and a build can do without. No call waits for
// another rank but `start` and `finish`. One thread at a time may call them. They throw `io` errors.
namespace tilewright::mpi {

constexpr int kAnySource = -1;

// A send or a receive that is under way. Its memory is in use until `is_done`.
struct Request {
  alignas(void*) std::byte handle[sizeof(void*)];
};

struct Envelope {
  int source;
  size_t bytes;
};

struct Installation {
  std::string_view launcher;  // where it was when the program was built
  std::string name;           // as the library gives it, like "Open MPI v4.1.4, ..."
};

// Empty if the program was built without MPI.
std::optional<Installation> installation();
// Gives this process's rank, and the count of ranks.
std::pair<int, int> start();
void finish();

Request start_send(std::span<const std::byte> bytes, int to, int tag);
Request start_receive(std::span<std::byte> bytes, int from, int tag);
bool is_done(Request& request);
// The message that a receive from its source would now get.
std::optional<Envelope> peek(int from, int tag);

}  // namespace tilewright::mpi
