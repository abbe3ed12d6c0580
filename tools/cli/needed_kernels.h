#pragma once

#include <string_view>
#include <vector>

#include "plan/ladder.h"

namespace tilewright::cli {

struct NeededKernel {
  Problem bucket;       // the first to need it
  Candidate candidate;  // likewise
  KernelSource source;
};

// Which templates a card would compile for a problem, found without the card. A self-check runs the binaries of its own
// config, so it adds none.
class NeededKernels {
 public:
  // `target` is an architecture, a device key, or "emu:ARCH". With `fallbacks`, every rung counts and not only the
  // first, and an architecture stands for all of its cards and not only the typical one.
  NeededKernels(std::string_view target, PlanOptions options, bool fallbacks);

  // The card that was named, or the typical one. They all share their binaries.
  const DeviceInfo& card() const { return cards_.front(); }

  // Each source once; those of card()'s first rungs come first. Throws if no kernel suits a bucket.
  std::vector<NeededKernel> of(const Problem& problem);

 private:
  Candidate first_valid(const Problem& bucket);

  std::vector<DeviceInfo> cards_;
  PlanOptions options_;
  bool fallbacks_;
  ConfigDatabase configs_;
};

}  // namespace tilewright::cli
