#pragma once

#include "plan/plan.h"

// What a valid config goes through before it may serve: it compiles, passes its self-check, and loads.
namespace tilewright {

// A binary needs a trial process and there can be none, which is no fault of the binary's.
class NoTrialProcess : public Error {
 public:
  explicit NoTrialProcess(const std::string& reason)
      : Error(ErrorKind::unsupported, "no trial process can have the device: " + reason) {}
};

// Fills in the bucket's launcher and compiler, or throws.
void admit(Runtime& runtime, const Candidate& candidate, const PlanOptions& options, PlannedBucket& planned);

}  // namespace tilewright
