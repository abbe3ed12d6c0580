#pragma once

#include <string>
#include <vector>

namespace tilewright::test {

// What the mock for NCCL and RCCL has seen. It moves and sums data between the threads of one process.
//
// TW_MOCK_NCCL_VERSION sets its version. TW_MOCK_NCCL_FAULT, like "ncclReduce fails", spoils a call on the last
// rank: it `fails`, `stalls`, or `corrupts` what it receives.
//
// For ranks that are processes, TW_MOCK_NCCL_JOURNALS names a folder. No data moves then, and each rank lists the
// calls that ran in a file COMMUNICATOR.RANK.
struct NcclRecord {
  int communicators = 0;
  int connections = 0;               // each takes device memory
  std::vector<std::string> calls;    // the collectives, sends and receives of rank 0
  std::vector<std::string> misuses;  // for which the real one would fail, hang or give wrong values
};

}  // namespace tilewright::test
