#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "engine/collectives/communicator.h"
#include "engine/collectives/traffic.h"

namespace tilewright {

// The ranks that take part in a collective: all those of a replica, or those of one attention group.
enum class Scope { all, group };

// One rank's communicators, one for each scope. It counts the collectives. By default the rank is alone.
class Communicators {
 public:
  Communicators() = default;
  // Null for a scope of one rank, in which no call may be made.
  Communicators(std::shared_ptr<Communicator> all, std::shared_ptr<Communicator> group)
      : all_(std::move(all)), group_(std::move(group)) {}

  // As those of Communicator.
  void all_reduce(Scope scope, const Tensor& values, Stream stream);
  void reduce_scatter(Scope scope, std::span<const Tensor> parts, Stream stream);
  void all_gather(Scope scope, std::span<const Tensor> parts, Stream stream);
  void all_to_all(Scope scope, std::span<const Tensor> sent, std::span<const Tensor> received, Stream stream);
  bool can_be_captured() const { return all_ == nullptr || all_->can_be_captured(); }
  void wait_for_all_ranks() const { min_of_all_ranks(0); }
  // Each machine reads its own copy of a model. Every rank calls this, and unless all give the same `contents`, one
  // throws.
  void require_same_on_all_ranks(std::string_view contents, std::string_view what) const;

  Traffic traffic;
  int64_t device_sharers = 1;  // the ranks on this one's device, itself included
  int64_t machine_ranks = 1, rank_on_machine = 0;
  // Of every replica. It waits for them all.
  std::function<int64_t(int64_t)> min_of_all_ranks = [](int64_t value) { return value; };

 private:
  Communicator& count(Scope scope, Collective collective, std::span<const Tensor> tensors);

  std::shared_ptr<Communicator> all_, group_;
};

}  // namespace tilewright
