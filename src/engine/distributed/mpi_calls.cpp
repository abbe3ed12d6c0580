#include "engine/distributed/mpi_calls.h"

#include "support/error.h"

#ifdef TILEWRIGHT_MPIEXEC
#include <mpi.h>

#include <array>
#include <climits>
#include <string_view>

namespace tilewright::mpi {
namespace {

void check(int status, std::string_view call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(ErrorKind::io, "{} failed: {}", call, text.data());
}

MPI_Request* handle_of(Request& request) {
  static_assert(sizeof(MPI_Request) <= sizeof request.handle);  // NOLINT(bugprone-sizeof-expression)
  return reinterpret_cast<MPI_Request*>(request.handle);
}

int count_of(size_t bytes) {
  if (bytes > INT_MAX) fail(ErrorKind::unsupported, "a message of {} bytes is too long for MPI", bytes);
  return static_cast<int>(bytes);
}

}  // namespace

std::optional<Installation> installation() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> name{};
  int length = 0;
  MPI_Get_library_version(name.data(), &length);
  return Installation{TILEWRIGHT_MPIEXEC, name.data()};
}

std::pair<int, int> start() {
  int provided = 0, rank = 0, size = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
  if (provided < MPI_THREAD_SERIALIZED) fail(ErrorKind::unsupported, "this MPI was built without support for threads");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return {rank, size};
}

void finish() { MPI_Finalize(); }

Request start_send(std::span<const std::byte> bytes, int to, int tag) {
  Request request{};
  check(MPI_Isend(bytes.data(), count_of(bytes.size()), MPI_BYTE, to, tag, MPI_COMM_WORLD, handle_of(request)),
        "MPI_Isend");
  return request;
}

Request start_receive(std::span<std::byte> bytes, int from, int tag) {
  Request request{};
  check(MPI_Irecv(bytes.data(), count_of(bytes.size()), MPI_BYTE, from, tag, MPI_COMM_WORLD, handle_of(request)),
        "MPI_Irecv");
  return request;
}

bool is_done(Request& request) {
  int done = 0;
  check(MPI_Test(handle_of(request), &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

std::optional<Envelope> peek(int from, int tag) {
  int found = 0, bytes = 0;
  MPI_Status status;
  // A probe that finds nothing takes in what has arrived, and only the next one sees that.
  for (int tries = 0; tries < 2 && found == 0; ++tries) {
    check(MPI_Iprobe(from == kAnySource ? MPI_ANY_SOURCE : from, tag, MPI_COMM_WORLD, &found, &status), "MPI_Iprobe");
  }
  if (found == 0) return std::nullopt;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  return Envelope{status.MPI_SOURCE, static_cast<size_t>(bytes)};
}

}  // namespace tilewright::mpi
#else
namespace tilewright::mpi {
namespace {

[[noreturn]] void refuse() { fail(ErrorKind::internal, "this program was built without MPI"); }

}  // namespace

std::optional<Installation> installation() { return std::nullopt; }
std::pair<int, int> start() { refuse(); }
void finish() { refuse(); }
Request start_send(std::span<const std::byte>, int, int) { refuse(); }
Request start_receive(std::span<std::byte>, int, int) { refuse(); }
bool is_done(Request&) { refuse(); }
std::optional<Envelope> peek(int, int) { refuse(); }

}  // namespace tilewright::mpi
#endif
