#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/collectives/communicator.h"
#include "engine/collectives/traffic.h"

namespace tilewright {

struct CollectiveCase {
  enum class Parts {
    equal,   // and end to end
    spaced,  // equal, with gaps
    unequal,
    single,  // only the last rank's has elements
    empty,
  };

  Collective kind = Collective::all_reduce;
  Parts parts = Parts::equal;
  DType dtype = DType::bf16;
  int64_t bytes = 0;  // roughly, of all parts together
  bool from_graph = false;
};

std::string_view name_of(CollectiveCase::Parts parts);

// Every collective, with every kind of parts and every type that it treats differently.
std::vector<CollectiveCase> collective_cases(int64_t bytes, bool from_graph);

// One rank's side of one case, over any communicator. All ranks make the same calls. A rank works out its peers'
// inputs by itself, so the oracle passes nothing between ranks.
class CollectiveCheck {
 public:
  struct Verdict {
    std::string failure;  // or empty
    std::string digest;   // of what must have the same bits on all ranks
  };

  // Everything that allocates happens here, and waits for no other rank. The case's graphs hold calls of
  // `communicator`.
  CollectiveCheck(const CollectiveCase& checked, Device& device, Communicator& communicator, int ranks, int rank);
  ~CollectiveCheck();
  CollectiveCheck(const CollectiveCheck&) = delete;
  CollectiveCheck& operator=(const CollectiveCheck&) = delete;

  // Makes the call on fresh inputs, and compares this rank's whole buffer with the oracle.
  Verdict run();
  // The mean of several calls in a row.
  double time_us();
  // The size of all parts together, or for all_to_all of those that this rank sends.
  int64_t bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The first failure among the verdicts of all ranks, or else that they disagree. Empty if all is well.
std::string failure_among(const std::vector<CollectiveCheck::Verdict>& verdicts);

}  // namespace tilewright
