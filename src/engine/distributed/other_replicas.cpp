#include "engine/distributed/other_replicas.h"

#include <algorithm>

#include "engine/distributed/cluster.h"
#include "engine/distributed/wire.h"
#include "engine/run/replica.h"
#include "support/log.h"

namespace tilewright {
namespace {

enum class Order { add, cancel, flush_cache, stop };

// Rank 0 has to look for new requests too.
constexpr double kBriefSeconds = 2e-3;

// Returns false if it is told to stop.
bool obey(Replica& replica, MessageReader order) {
  const auto kind = order.get<Order>();
  if (kind == Order::flush_cache) replica.flush_cache();
  if (kind == Order::cancel) replica.cancel(order.get<RequestId>());
  if (kind == Order::add) {
    const auto id = order.get<RequestId>();
    Request request;
    read(order, request);
    replica.add(id, std::move(request));
  }
  return kind != Order::stop;
}

}  // namespace

OtherReplicas::OtherReplicas(Cluster* cluster, const EngineStatus& at_rest) {
  if (cluster == nullptr) return;
  world_ = &cluster->world();
  const auto ranks = static_cast<int>(cluster->parallelism().ranks);
  for (int rank = ranks; rank < world_->size(); rank += ranks) others_.push_back({rank, at_rest});
}

OtherReplicas::~OtherReplicas() {
  try {
    for (Other& other : others_) post(other, MessageWriter().put(Order::stop).take());
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

void OtherReplicas::post(Other& other, std::string order) {
  ++other.orders_given;
  world_->post(other.rank, Topic::request, std::move(order));
}

EngineStatus OtherReplicas::status() const {
  EngineStatus sum;
  for (const Other& other : others_) sum += other.status;
  return sum;
}

bool OtherReplicas::idle() const {
  return std::ranges::all_of(
      others_, [](const Other& other) { return other.orders_done == other.orders_given && !other.is_stepping; });
}

void OtherReplicas::flush_cache() {
  for (Other& other : others_) post(other, MessageWriter().put(Order::flush_cache).take());
}

bool OtherReplicas::take_if_less_busy(int64_t own, RequestId id, const Request& request) {
  const auto min = std::ranges::min_element(others_, {}, &Other::unfinished);
  if (min == others_.end() || min->unfinished >= own) return false;
  MessageWriter order;
  write(order.put(Order::add).put(id), request);
  post(*min, order.take());
  ++min->unfinished;
  owners_[id] = &*min;
  return true;
}

bool OtherReplicas::cancel(RequestId id) {
  const auto owner = owners_.extract(id);
  if (owner.empty()) return false;
  --owner.mapped()->unfinished;
  post(*owner.mapped(), MessageWriter().put(Order::cancel).put(id).take());
  return true;
}

void OtherReplicas::collect(StepResult& result, bool waits_briefly) {
  for (double patience = waits_briefly ? kBriefSeconds : 0; !idle(); patience = 0) {
    std::optional<Message> message = world_->receive_within(Topic::report, patience);
    if (!message) return;
    take_report(message->from, std::move(message->bytes), result);
  }
}

// What a replica did for a request before it heard of its cancellation is dropped.
void OtherReplicas::take_report(int from, std::string report, StepResult& result) {
  Other& other = *std::ranges::find(others_, from, &Other::rank);
  MessageReader reader(std::move(report));
  other.orders_done = reader.get<int64_t>();
  other.is_stepping = reader.get<bool>();
  other.status = reader.get<EngineStatus>();
  StepResult step;
  read(reader, step);
  const auto keep_live = [this](auto& items, auto& kept) {
    for (auto& item : items) {
      if (owners_.contains(item.request)) kept.push_back(std::move(item));
    }
  };
  const size_t first_new = result.outputs.size();
  keep_live(step.started, result.started);
  keep_live(step.prompt_scores, result.prompt_scores);
  keep_live(step.outputs, result.outputs);
  for (const Output& output : std::span(result.outputs).subspan(first_new)) {
    if (output.finish) other.unfinished -= static_cast<int64_t>(owners_.erase(output.request));
  }
}

void serve_rank_0(Replica& replica, World& world) {
  for (int64_t orders_done = 0;;) {
    std::optional<Message> order = replica.idle() ? world.receive(Topic::request) : world.try_receive(Topic::request);
    for (; order; order = world.try_receive(Topic::request), ++orders_done) {
      if (!obey(replica, MessageReader(std::move(order->bytes)))) return;
    }
    const StepResult step = replica.step();
    MessageWriter report;
    write(report.put(orders_done).put(!replica.idle()).put(replica.status()), step);
    world.post(0, Topic::report, report.take());
  }
}

}  // namespace tilewright
