#include "tests/engine/collectives/mock.h"

#include <unistd.h>

#include <array>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <thread>
#include <utility>

#include "tests/engine/collectives/mock_network.h"

// The numbers and rules here are written from nccl.h and NCCL's manual, not taken from the declarations under test.
#define TW_JOINED(prefix, name) prefix##Mock##name
#define TW_EXPANDED(prefix, name) TW_JOINED(prefix, name)
#define TW_DRIVER(name) TW_EXPANDED(TW_DRIVER_PREFIX, name)
#define TW_EXPORT extern "C" __attribute__((visibility("default")))

TW_EXPORT int TW_DRIVER(Card)(int* card);
TW_EXPORT int TW_DRIVER(RequireMemory)(const void* start, size_t bytes);
TW_EXPORT int TW_DRIVER(IsCapturing)(void* stream, bool* is_capturing);
TW_EXPORT int TW_DRIVER(Launch)(void* stream, const std::function<void()>* kernel);

namespace {

using namespace tilewright::test;
using Bytes = Transfer::Bytes;

constexpr int kSystemError = 2, kInvalidUsage = 5;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct Comm {
  std::shared_ptr<Network> network;
  int ranks, rank, card;
  std::string journal;  // its file, if there is no network
  std::set<std::string> connections;
  std::shared_ptr<int> held_by_graphs = std::make_shared<int>();
};

struct Group {
  int depth = 0;
  bool failed = false;
  Comm* comm = nullptr;
  void* stream = nullptr;
  std::vector<Transfer> transfers;
};

struct Refusal {
  int status;
};

std::mutex record_mutex;
NcclRecord record;
std::map<std::array<char, 128>, std::shared_ptr<Network>> networks;
thread_local Group group;
thread_local std::string last_error;

std::string variable(const char* name) { return std::getenv(name) == nullptr ? "" : std::getenv(name); }

void note_misuse(const std::string& rule) {
  const std::lock_guard lock(record_mutex);
  record.misuses.push_back(rule);
  std::fprintf(stderr, "misuse of NCCL: %s\n", rule.c_str());
}

void require(bool condition, const std::string& rule) {
  if (condition) return;
  note_misuse(last_error = rule);
  throw Refusal{kInvalidUsage};
}

bool has_fault(int ranks, int rank, const std::string& fault) {
  return rank == ranks - 1 && variable("TW_MOCK_NCCL_FAULT") == fault;
}

void act_out_faults(int ranks, int rank, const std::string& call) {
  if (has_fault(ranks, rank, call + " stalls")) std::this_thread::sleep_for(std::chrono::hours(1));
  if (!has_fault(ranks, rank, call + " fails")) return;
  last_error = "the cable is loose\n";
  throw Refusal{kSystemError};
}

template <class Body>
int answer(const Body& body) {
  try {
    body();
  } catch (const Refusal& refusal) {
    group.failed = group.depth > 0;
    return refusal.status;
  }
  return 0;
}

int current_card() {
  int card = -1;
  require(TW_DRIVER(Card)(&card) == 0, "a device must be current");
  return card;
}

bool is_capturing(void* stream) {
  bool capturing = false;
  require(TW_DRIVER(IsCapturing)(stream, &capturing) == 0, "a stream must be of the current device");
  return capturing;
}

// Peers are connected at their first message. So is each algorithm, which depends on the size, unless that is turned
// off.
void connect(Comm& comm, const Transfer& transfer, size_t bytes, void* stream) {
  const bool is_lazy = variable("NCCL_RUNTIME_CONNECT") != "0";
  const int peer = (transfer.gives.empty() ? transfer.takes : transfer.gives).begin()->first;
  const int variant = transfer.is_collective ? is_lazy * static_cast<int>(std::bit_width(bytes)) : peer;
  if (comm.ranks == 1 || !comm.connections.insert(transfer.call + std::to_string(variant)).second) return;
  require(!is_capturing(stream), "a connection should not be set up in a capture");
  const std::lock_guard lock(record_mutex);
  ++record.connections;
}

void write_journal(const std::string& file, const std::vector<Transfer>& transfers) {
  std::ofstream journal(file, std::ios::app);
  for (const Transfer& transfer : transfers) {
    const int peer = (transfer.gives.empty() ? transfer.takes : transfer.gives).begin()->first;
    journal << transfer.call << '\t' << peer << '\t' << transfer.terms << '\n';
  }
}

void launch_group() {
  Group launched = std::exchange(group, {});
  if (launched.failed) throw Refusal{kInvalidUsage};
  if (launched.transfers.empty()) return;
  const Comm& comm = *launched.comm;
  const bool captured = is_capturing(launched.stream);
  for (Transfer& transfer : launched.transfers) transfer.terms += captured ? " in a graph" : "";
  const std::function<void()> kernel = [network = comm.network, rank = comm.rank, transfers = launched.transfers,
                                        journal = comm.journal, hold = captured ? comm.held_by_graphs : nullptr] {
    if (network == nullptr) return write_journal(journal, transfers);
    if (const std::string problem = network->exchange(rank, transfers); !problem.empty()) note_misuse(problem);
  };
  require(TW_DRIVER(Launch)(launched.stream, &kernel) == 0, "a kernel must launch");
}

// One call, whose buffers are measured in parts of `count` elements.
class Call {
 public:
  Call(const char* name, size_t count, int type, Comm* comm, void* stream)
      : transfer_{.call = name, .corrupts = has_fault(comm->ranks, comm->rank, name + std::string(" corrupts"))},
        comm_(*comm),
        stream_(stream),
        type_(type),
        bytes_(count * (type == kNcclUint8 ? 1 : 2)) {
    act_out_faults(comm->ranks, comm->rank, name);
    require(type == kNcclUint8 || type == kNcclFloat16 || type == kNcclBfloat16, "the type must be known");
    require(current_card() == comm->card, "the communicator's device must be current");
  }

  Bytes part(const void* buffer, int index = 0) const {
    const Bytes bytes{static_cast<std::byte*>(const_cast<void*>(buffer)) + index * bytes_, bytes_};
    require(TW_DRIVER(RequireMemory)(bytes.start, bytes.size) == 0, "a buffer must be in the device's memory");
    return bytes;
  }

  // A buffer of one part lies outside the other buffer, or in place at part `index` of it.
  void require_in_place_or_apart(const void* single, const void* other, int parts, int index) const {
    const std::byte *start = part(single).start, *first = part(other).start;
    const bool apart = start + bytes_ <= first || start >= first + parts * bytes_;
    require(apart || start == part(other, index).start, "buffers must be in place, or apart");
  }

  void sum(int op) {
    require(op == 0 && type_ != kNcclUint8, "only floats are summed here");
    transfer_.summed_type = type_;
  }

  // `route` gives what goes to a rank and where that which comes from it belongs.
  template <class Route>
  void with_all(int root, const Route& route) {
    require(root >= 0 && root < comm_.ranks, "the root must exist");
    for (int r = 0; r < comm_.ranks; ++r) std::tie(transfer_.gives[r], transfer_.takes[r]) = route(r);
    submit(transfer_.call + " at root " + std::to_string(root));
  }

  void with_peer(int peer, const void* buffer, bool gives) {
    require(peer >= 0 && peer < comm_.ranks, "the peer must exist");
    transfer_.is_collective = false;
    (gives ? transfer_.gives : transfer_.takes)[peer] = part(buffer);
    submit("a message");
  }

 private:
  void submit(const std::string& what) {
    transfer_.terms = what + " of " + std::to_string(bytes_) + " bytes of type " + std::to_string(type_);
    connect(comm_, transfer_, bytes_, stream_);
    require(group.transfers.empty() || (group.comm == &comm_ && group.stream == stream_), "a group has one stream");
    group.comm = &comm_;
    group.stream = stream_;
    group.transfers.push_back(transfer_);
    if (const std::lock_guard lock(record_mutex); comm_.rank == 0) record.calls.push_back(transfer_.call);
    if (group.depth == 0) launch_group();
  }

  Transfer transfer_;
  Comm& comm_;
  void* stream_;
  int type_;
  size_t bytes_;
};

void make_id(UniqueId& id) {
  const std::lock_guard lock(record_mutex);
  // Its zeros and its last byte catch a copy that stops early.
  id = {};
  id.bytes[126] = static_cast<char>(networks.size() >> 8);
  id.bytes[127] = static_cast<char>(networks.size());
  id.bytes[1] = 'x';
  std::to_string(getpid()).copy(&id.bytes[2], 16);
  networks[id.bytes] = std::make_shared<Network>();
}

Comm* join(int ranks, const UniqueId& id, int rank) {
  act_out_faults(ranks, rank, "ncclCommInitRank");
  if (const std::string folder = variable("TW_MOCK_NCCL_JOURNALS"); !folder.empty()) {
    const std::string name = std::string(&id.bytes[2]) + "-" + std::to_string(id.bytes[127]);
    return new Comm{nullptr, ranks, rank, current_card(), folder + "/" + name + "." + std::to_string(rank)};
  }
  std::shared_ptr<Network> network;
  if (const std::lock_guard lock(record_mutex); networks.contains(id.bytes)) network = networks.at(id.bytes);
  require(network != nullptr, "an id must come from ncclGetUniqueId");
  const int card = current_card();
  const std::string problem = network->join(ranks, rank, card);
  require(problem.empty(), problem);
  const std::lock_guard lock(record_mutex);
  ++record.communicators;
  return new Comm{network, ranks, rank, card};
}

void abort_and_free(Comm* comm) {
  require(current_card() == comm->card, "closing from another device creates a context there");
  if (comm->network != nullptr) comm->network->abort(comm->rank);
  while (comm->held_by_graphs.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  delete comm;
  const std::lock_guard lock(record_mutex);
  --record.communicators;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the parameters of a definition bring their own.
#define TW_CALL(name, parameters, ...)   \
  TW_EXPORT int name parameters {        \
    return answer([&] { __VA_ARGS__; }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Gives the record, and starts its lists afresh.
TW_EXPORT void take_nccl_record(NcclRecord* taken) {
  const std::lock_guard lock(record_mutex);
  *taken = record;
  record.calls.clear();
  record.misuses.clear();
}

TW_EXPORT const char* ncclGetErrorString(int status) {
  return status == kSystemError ? "unhandled system error" : "invalid usage";
}
TW_EXPORT const char* ncclGetLastError(void*) { return last_error.c_str(); }

// clang-format off
TW_CALL(ncclGetVersion, (int* version),
        const std::string chosen = variable("TW_MOCK_NCCL_VERSION");
        *version = chosen.empty() ? 22803 : std::stoi(chosen))
TW_CALL(ncclGetUniqueId, (UniqueId* id), make_id(*id))
TW_CALL(ncclCommInitRank, (Comm** comm, int ranks, UniqueId id, int rank), *comm = join(ranks, id, rank))
TW_CALL(ncclCommAbort, (Comm* comm), abort_and_free(comm))
TW_CALL(ncclGroupStart, (), ++group.depth)
TW_CALL(ncclGroupEnd, (), require(group.depth > 0, "a group must have started"); if (--group.depth == 0) launch_group())

TW_CALL(ncclAllReduce, (const void* from, void* to, size_t count, int type, int op, Comm* comm, void* stream),
        Call call("ncclAllReduce", count, type, comm, stream);
        call.sum(op);
        call.require_in_place_or_apart(from, to, 1, 0);
        call.with_all(0, [&](int) { return std::pair(call.part(from), call.part(to)); }))
TW_CALL(ncclReduceScatter, (const void* from, void* to, size_t count, int type, int op, Comm* comm, void* stream),
        Call call("ncclReduceScatter", count, type, comm, stream);
        call.sum(op);
        call.require_in_place_or_apart(to, from, comm->ranks, comm->rank);
        call.with_all(0, [&](int r) { return std::pair(call.part(from, r), call.part(to)); }))
TW_CALL(ncclAllGather, (const void* from, void* to, size_t count, int type, Comm* comm, void* stream),
        Call call("ncclAllGather", count, type, comm, stream);
        call.require_in_place_or_apart(from, to, comm->ranks, comm->rank);
        call.with_all(0, [&](int r) { return std::pair(call.part(from), call.part(to, r)); }))
TW_CALL(ncclReduce, (const void* from, void* to, size_t count, int type, int op, int root, Comm* comm, void* stream),
        Call call("ncclReduce", count, type, comm, stream);
        call.sum(op);
        const bool is_root = comm->rank == root;
        if (is_root) call.require_in_place_or_apart(from, to, 1, 0);
        call.with_all(root, [&](int r) {
          return std::pair(r == root ? call.part(from) : Bytes{}, is_root ? call.part(to) : Bytes{});
        }))
TW_CALL(ncclBroadcast, (const void* from, void* to, size_t count, int type, int root, Comm* comm, void* stream),
        Call call("ncclBroadcast", count, type, comm, stream);
        const bool is_root = comm->rank == root;
        if (is_root) call.require_in_place_or_apart(from, to, 1, 0);
        call.with_all(root, [&](int r) {
          return std::pair(is_root ? call.part(from) : Bytes{}, r == root ? call.part(to) : Bytes{});
        }))
TW_CALL(ncclSend, (const void* from, size_t count, int type, int peer, Comm* comm, void* stream),
        Call("ncclSend", count, type, comm, stream).with_peer(peer, from, true))
TW_CALL(ncclRecv, (void* to, size_t count, int type, int peer, Comm* comm, void* stream),
        Call("ncclRecv", count, type, comm, stream).with_peer(peer, to, false))
// clang-format on
