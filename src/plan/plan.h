#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/call.h"
#include "plan/ladder.h"
#include "plan/runtime.h"
#include "plan/signature.h"

namespace tilewright {

class Op;

struct PlannedBucket {
  Bucket bucket;
  std::vector<Candidate> tried;  // the last one was taken
  std::string compiler;          // empty on the simd tier
  std::shared_ptr<const Launcher> launcher;

  const Candidate& chosen() const { return tried.back(); }
};

// Immutable, so it serves many threads and streams, with a workspace each.
class Plan {
 public:
  Plan(Device& device, Problem problem, std::vector<PlannedBucket> buckets);

  Device& device() const { return *device_; }
  const Op& op() const { return *op_; }
  const Problem& problem() const { return problem_; }
  const Signature& signature() const { return signature_; }
  const std::vector<PlannedBucket>& buckets() const { return buckets_; }
  size_t workspace_bytes() const { return workspace_bytes_; }
  // Whether a launch copies its indices to the host first, and so waits for its stream.
  bool validates_indices() const { return index_check_ == IndexCheck::on_copies; }

  // Checks the call, then enqueues it. A refused call writes nothing, and neither does one that finds an earlier
  // kernel's report in its `bad_indices`.
  void launch(const Call& call) const;

 private:
  enum class IndexCheck { in_place, on_copies, by_kernels };

  static IndexCheck index_check_on(Platform platform);
  void check_workspace(const Call& call) const;
  Tensor workspace_of(const Call& call) const;
  void check_indices(const Call& call, const Sizes& sizes) const;
  void limit_accesses(const Call& call) const;

  Device* device_;
  Problem problem_;
  const Op* op_;
  Signature signature_;
  std::vector<PlannedBucket> buckets_;
  size_t workspace_bytes_ = 0;
  IndexCheck index_check_;
};

// Does everything slow: for each bucket, climbs down the ladder until a config compiles, loads and passes its
// self-check. Throws, with the reason for each rung, if none does.
Plan prepare(Runtime& runtime, const Problem& problem, const PlanOptions& options = {});

}  // namespace tilewright
