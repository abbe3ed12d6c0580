#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "support/shared_library.h"

namespace tilewright {

// The part of NCCL's and RCCL's interface that is used. A test compares it with nccl.h. Counts are of elements.
struct NcclApi {
  using Handle = void*;  // a communicator or a stream
  struct UniqueId {
    std::array<char, 128> bytes;
  };

  static constexpr int kUint8 = 1;
  static constexpr int kFloat16 = 6;
  static constexpr int kBfloat16 = 9;
  static constexpr int kSum = 0;

  EntryPoint<int(int*)> get_version;
  EntryPoint<const char*(int status)> error_string;
  EntryPoint<const char*(Handle unused)> last_error;

  EntryPoint<int(UniqueId*)> get_unique_id;
  EntryPoint<int(Handle*, int ranks, UniqueId, int rank)> init_rank;
  EntryPoint<int(Handle)> abort;

  EntryPoint<int()> group_start;
  EntryPoint<int()> group_end;
  EntryPoint<int(const void* from, void* to, size_t count, int type, int op, Handle, Handle stream)> all_reduce;
  EntryPoint<int(const void* from, void* to, size_t each, int type, int op, Handle, Handle stream)> reduce_scatter;
  EntryPoint<int(const void* from, void* to, size_t each, int type, Handle, Handle stream)> all_gather;
  EntryPoint<int(const void* from, void* to, size_t count, int type, int op, int root, Handle, Handle stream)> reduce;
  EntryPoint<int(const void* from, void* to, size_t count, int type, int root, Handle, Handle stream)> broadcast;
  EntryPoint<int(const void* from, size_t count, int type, int peer, Handle, Handle stream)> send;
  EntryPoint<int(void* to, size_t count, int type, int peer, Handle, Handle stream)> receive;

  std::string label;  // like "NCCL 2.28.3"
  std::string path;

  // Throws, naming `subject` and the call, unless it succeeds.
  template <class Signature, class... Args>
  void check(std::string_view subject, const EntryPoint<Signature>& entry, Args... args) const {
    if (const int status = entry.call(args...); status != 0) raise(subject, entry.name, status);
  }

  [[noreturn]] void raise(std::string_view subject, std::string_view call, int status) const;
};

#define TW_NCCL_ENTRY_POINTS(X)        \
  X(get_version, ncclGetVersion)       \
  X(error_string, ncclGetErrorString)  \
  X(last_error, ncclGetLastError)      \
  X(get_unique_id, ncclGetUniqueId)    \
  X(init_rank, ncclCommInitRank)       \
  X(abort, ncclCommAbort)              \
  X(group_start, ncclGroupStart)       \
  X(group_end, ncclGroupEnd)           \
  X(all_reduce, ncclAllReduce)         \
  X(reduce_scatter, ncclReduceScatter) \
  X(all_gather, ncclAllGather)         \
  X(reduce, ncclReduce)                \
  X(broadcast, ncclBroadcast)          \
  X(send, ncclSend)                    \
  X(receive, ncclRecv)

}  // namespace tilewright
