#include "engine/distributed/remote_replicas.h"

#include <algorithm>

#include "engine/distributed/cluster.h"
#include "engine/distributed/wire.h"
#include "engine/replica.h"
#include "support/log.h"

namespace tilewright {
namespace {

enum class Command { add, cancel, flush_cache, stop };

// Rank 0 has to look for new requests too.
constexpr double kBriefSeconds = 2e-3;

// Returns false if it is told to stop.
bool execute(Replica& replica, MessageReader command) {
  const auto kind = command.get<Command>();
  if (kind == Command::flush_cache) replica.flush_cache();
  if (kind == Command::cancel) replica.cancel(command.get<RequestId>());
  if (kind == Command::add) {
    const auto id = command.get<RequestId>();
    Request request;
    read(command, request);
    replica.add(id, std::move(request));
  }
  return kind != Command::stop;
}

}  // namespace

RemoteReplicas::RemoteReplicas(Cluster* cluster, const EngineStatus& at_rest) {
  if (cluster == nullptr) return;
  world_ = &cluster->world();
  const auto ranks = static_cast<int>(cluster->parallelism().tp_size);
  for (int rank = ranks; rank < world_->size(); rank += ranks) remotes_.push_back({rank, at_rest});
}

RemoteReplicas::~RemoteReplicas() {
  try {
    for (Remote& remote : remotes_) post(remote, MessageWriter().put(Command::stop).take());
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

void RemoteReplicas::post(Remote& remote, std::string command) {
  ++remote.commands_sent;
  world_->post(remote.rank, Topic::request, std::move(command));
}

EngineStatus RemoteReplicas::status() const {
  EngineStatus sum;
  for (const Remote& remote : remotes_) sum += remote.status;
  return sum;
}

bool RemoteReplicas::idle() const {
  return std::ranges::all_of(remotes_, [](const Remote& remote) {
    return remote.commands_done == remote.commands_sent && !remote.is_stepping;
  });
}

void RemoteReplicas::flush_cache() {
  for (Remote& remote : remotes_) post(remote, MessageWriter().put(Command::flush_cache).take());
}

bool RemoteReplicas::take_if_less_busy(int64_t own, RequestId id, const Request& request) {
  const auto min = std::ranges::min_element(remotes_, {}, &Remote::unfinished);
  if (min == remotes_.end() || min->unfinished >= own) return false;
  MessageWriter command;
  write(command.put(Command::add).put(id), request);
  post(*min, command.take());
  ++min->unfinished;
  owners_[id] = &*min;
  return true;
}

bool RemoteReplicas::cancel(RequestId id) {
  const auto owner = owners_.extract(id);
  if (owner.empty()) return false;
  --owner.mapped()->unfinished;
  post(*owner.mapped(), MessageWriter().put(Command::cancel).put(id).take());
  return true;
}

void RemoteReplicas::collect(StepResult& result, bool waits_briefly) {
  for (double patience = waits_briefly ? kBriefSeconds : 0; !idle(); patience = 0) {
    std::optional<Message> message = world_->receive_within(Topic::report, patience);
    if (!message) return;
    take_report(message->from, std::move(message->bytes), result);
  }
}

// What a replica did for a request before it heard of its cancellation is dropped.
void RemoteReplicas::take_report(int from, std::string report, StepResult& result) {
  Remote& remote = *std::ranges::find(remotes_, from, &Remote::rank);
  MessageReader reader(std::move(report));
  remote.commands_done = reader.get<int64_t>();
  remote.is_stepping = reader.get<bool>();
  remote.status = reader.get<EngineStatus>();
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
    if (output.finish) remote.unfinished -= static_cast<int64_t>(owners_.erase(output.request));
  }
}

void serve_rank_0(Replica& replica, World& world) {
  for (int64_t commands_done = 0;;) {
    std::optional<Message> command = replica.idle() ? world.receive(Topic::request) : world.try_receive(Topic::request);
    for (; command; command = world.try_receive(Topic::request), ++commands_done) {
      if (!execute(replica, MessageReader(std::move(command->bytes)))) return;
    }
    const StepResult step = replica.step();
    MessageWriter report;
    write(report.put(commands_done).put(!replica.idle()).put(replica.status()), step);
    world.post(0, Topic::report, report.take());
  }
}

}  // namespace tilewright
