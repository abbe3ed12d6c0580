#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/file_descriptor.h"

namespace tilewright {

// A local socket between the program that a user started and one of the ranks that it started in turn. Each end learns
// at once if the other dies. It is also how a rank gets the user's arguments and open files, both of which MPI's
// launcher would meddle with.
class LauncherSocket {
 public:
  struct Note {
    enum class Kind : int32_t {
      closed,        // the other end is gone
      rank,          // from a rank: its number
      status,        // from rank 0: the exit status of the whole
      rank_has_died  // to rank 0: which one, or -1 if it never said
    };

    Kind kind;
    int32_t value = 0;
  };

  // The launcher's end. `address` gets the name that ranks connect to.
  static LauncherSocket listen(std::string& address);
  // Empty for a process of another user.
  std::optional<LauncherSocket> accept() const;
  void hand_over(std::span<const std::string> arguments, std::span<const int> files) const;

  // A rank's end. It takes the launcher's files under the numbers that they had there, standard input and output too.
  static LauncherSocket connect(std::string_view address, std::vector<std::string>& arguments);

  int descriptor() const { return socket_.get(); }
  pid_t peer() const;
  // Neither waits. A note to an end that is gone is lost.
  void send(Note note) const;
  std::optional<Note> try_receive() const;

 private:
  explicit LauncherSocket(FileDescriptor socket) : socket_(std::move(socket)) {}

  FileDescriptor socket_;
};

// The files that this process was given, as a child of it would inherit them.
std::vector<int> inherited_files();

}  // namespace tilewright
