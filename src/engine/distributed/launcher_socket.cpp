#include "engine/distributed/launcher_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <system_error>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// Files are handed over if their numbers are below this. A shell gives 63 and down to `<(...)`.
constexpr int kFileNumbers = 128;

int checked(long result, std::string_view action) {
  if (result >= 0) return static_cast<int>(result);
  fail(ErrorKind::io, "cannot {} between the launcher and its ranks: {}", action,
       std::generic_category().message(errno));
}

// Out of the way of those that are handed over.
FileDescriptor renumbered(const FileDescriptor& file) {
  return FileDescriptor(checked(fcntl(file.get(), F_DUPFD_CLOEXEC, kFileNumbers), "keep a file"));
}

FileDescriptor new_socket() {
  return FileDescriptor(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "make a socket"));
}

ucred credentials_of(int socket) {
  ucred credentials{.pid = -1, .uid = static_cast<uid_t>(-1), .gid = 0};
  socklen_t size = sizeof credentials;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

// The numbers of some files, and the files themselves.
struct Parcel {
  explicit Parcel(size_t count) : data{numbers.data(), count * sizeof(int)} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(count * sizeof(int));
  }

  int* files() { return reinterpret_cast<int*>(CMSG_DATA(CMSG_FIRSTHDR(&header))); }

  std::array<int, kFileNumbers + 1> numbers{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof numbers)> control{};
  iovec data;
  msghdr header{};
};

}  // namespace

// The kernel chooses a name that is not a file's, so nothing is left behind.
LauncherSocket LauncherSocket::listen(std::string& address) {
  LauncherSocket line(new_socket());
  sockaddr_un name{.sun_family = AF_UNIX};
  checked(bind(line.descriptor(), reinterpret_cast<sockaddr*>(&name), sizeof name.sun_family), "name a socket");
  socklen_t size = sizeof name;
  checked(getsockname(line.descriptor(), reinterpret_cast<sockaddr*>(&name), &size), "name a socket");
  checked(::listen(line.descriptor(), SOMAXCONN), "listen");
  address.assign(name.sun_path + 1, size - offsetof(sockaddr_un, sun_path) - 1);
  return line;
}

std::optional<LauncherSocket> LauncherSocket::accept() const {
  LauncherSocket line(
      FileDescriptor(checked(accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC), "accept a connection")));
  return credentials_of(line.descriptor()).uid == geteuid() ? std::optional(std::move(line)) : std::nullopt;
}

// The arguments go as one more file, since they may be longer than a socket's message.
void LauncherSocket::hand_over(std::span<const std::string> arguments, std::span<const int> files) const {
  const FileDescriptor words = FileDescriptor::in_memory();
  for (const std::string& argument : arguments) words.write({argument.c_str(), argument.size() + 1});
  Parcel parcel(files.size() + 1);
  *CMSG_FIRSTHDR(&parcel.header) = {CMSG_LEN(parcel.data.iov_len), SOL_SOCKET, SCM_RIGHTS};
  *std::ranges::copy(files, parcel.numbers.begin()).out = words.get();
  std::memcpy(parcel.files(), parcel.numbers.data(), parcel.data.iov_len);
  // A rank that is gone already shows as a closed line.
  sendmsg(descriptor(), &parcel.header, MSG_NOSIGNAL);
}

LauncherSocket LauncherSocket::connect(std::string_view address, std::vector<std::string>& arguments) {
  LauncherSocket line(renumbered(new_socket()));
  sockaddr_un name{.sun_family = AF_UNIX};
  const size_t length = address.copy(name.sun_path + 1, sizeof name.sun_path - 1);
  checked(
      ::connect(line.descriptor(), reinterpret_cast<sockaddr*>(&name), offsetof(sockaddr_un, sun_path) + 1 + length),
      "connect");
  if (credentials_of(line.descriptor()).uid != geteuid()) fail(ErrorKind::io, "the launcher belongs to another user");
  Parcel parcel(kFileNumbers + 1);
  const size_t count = checked(recvmsg(line.descriptor(), &parcel.header, 0), "pass files") / sizeof(int);
  if (count == 0 || (parcel.header.msg_flags & MSG_CTRUNC) != 0) fail(ErrorKind::io, "the launcher gave no files");
  std::vector<FileDescriptor> files(count);
  for (size_t i = 0; i < count; ++i) files[i] = renumbered(FileDescriptor(parcel.files()[i]));
  for (size_t i = 0; i + 1 < count; ++i) checked(dup2(files[i].get(), parcel.numbers[i]), "take a file");

  const std::string words = files.back().contents();
  for (const std::string_view word : split(words, '\0')) arguments.emplace_back(word);
  arguments.pop_back();
  return line;
}

pid_t LauncherSocket::peer() const { return credentials_of(descriptor()).pid; }

void LauncherSocket::send(Note note) const { ::send(descriptor(), &note, sizeof note, MSG_NOSIGNAL | MSG_DONTWAIT); }

std::optional<LauncherSocket::Note> LauncherSocket::try_receive() const {
  Note note{};
  ssize_t size = recv(descriptor(), &note, sizeof note, MSG_DONTWAIT);
  // This only says that the other end left notes unread. Its own are still to be had.
  if (size < 0 && errno == ECONNRESET) size = recv(descriptor(), &note, sizeof note, MSG_DONTWAIT);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  return size == sizeof note ? note : Note{Note::Kind::closed};
}

std::vector<int> inherited_files() {
  std::vector<int> files;
  for (int file = 0; file < kFileNumbers; ++file) {
    if (fcntl(file, F_GETFD) == 0) files.push_back(file);
  }
  return files;
}

}  // namespace tilewright
