#include "engine/distributed/workers.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "engine/distributed/cluster.h"
#include "engine/distributed/wire.h"
#include "engine/run/host_memory.h"
#include "engine/run/model_runner.h"
#include "support/log.h"

namespace tilewright {
namespace {

enum class Command { start, draw, finish, release, stop };

class Worker {
 public:
  Worker(ModelRunner& runner, Cluster& cluster) : runner_(runner), cluster_(cluster) {}

  void run() {
    while (true) {
      MessageReader command(cluster_.world().receive(Topic::command).bytes);
      switch (command.get<Command>()) {
        case Command::start: start(command); break;
        case Command::draw: draw(command); break;
        case Command::finish: finish(); break;
        case Command::release: release(command); break;
        case Command::stop: return;
      }
    }
  }

 private:
  void start(MessageReader& command) {
    batch_ = {};
    read(command, metadata_);
    read(command, batch_);
    runner_.start(batch_.items, metadata_);
    if (!runner_.awaits_masks()) score_prompts();
  }

  void draw(MessageReader& command) {
    runner_.draw(command.get_list<uint32_t>());
    score_prompts();
  }

  void score_prompts() {
    std::vector<PromptScores> scores = runner_.score_prompts(batch_.items, metadata_);
    // The ranks of a group all draw the same tokens, so its first speaks for it.
    const bool replies = runner_.builder().attention_group().rank == 0 && !batch_.items.empty();
    in_flight_.push_back(replies ? std::optional(std::move(scores)) : std::nullopt);
  }

  void finish() {
    const std::vector<SampledToken> tokens = runner_.finish();
    if (const auto& scores = in_flight_.front()) {
      MessageWriter reply;
      write(reply, tokens);
      write(reply, *scores);
      cluster_.world().post(cluster_.first_of_replica(), Topic::reply, reply.take());
      cluster_.world().flush(Topic::reply);
    }
    in_flight_.pop_front();
  }

  void release(MessageReader& command) const {
    release_caches(runner_.builder(), {command.get_list<Range>(), command.get_list<Range>()});
  }

  ModelRunner& runner_;
  Cluster& cluster_;
  // Of the newest step.
  StepMetadata metadata_;
  ReceivedBatch batch_;
  std::deque<std::optional<std::vector<PromptScores>>> in_flight_;  // empty where no reply is due
};

}  // namespace

Workers::Workers(Cluster* cluster) : cluster_(cluster) {
  if (cluster == nullptr) return;
  ranks_ = cluster->parallelism().tp_size;
  group_ranks_ = cluster->parallelism().group_ranks();
}

Workers::~Workers() {
  try {
    post({0, ranks_}, MessageWriter().put(Command::stop).take());
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

void Workers::post(Range ranks, const std::string& command) const {
  for (int64_t rank = std::max<int64_t>(ranks.first, 1); rank < ranks.end(); ++rank) {
    cluster_->world().post(cluster_->first_of_replica() + static_cast<int>(rank), Topic::command, command);
  }
}

void Workers::start(std::span<const Batch* const> batches, const StepMetadata& metadata) const {
  if (ranks_ == 1) return;
  for (int64_t group = 0; group < std::ssize(batches); ++group) {
    MessageWriter command;
    write(command.put(Command::start), metadata);
    write(command, *batches[group]);
    post(ranks_of(group), command.take());
  }
  // This rank is about to wait for its device, and a long command would not move meanwhile.
  cluster_->world().flush(Topic::command);
}

void Workers::draw(int64_t group, const TokenMasks& masks) const {
  if (ranks_ == 1) return;
  post(ranks_of(group), MessageWriter().put(Command::draw).put_list(masks).take());
  cluster_->world().flush(Topic::command);
}

void Workers::finish() const { post({0, ranks_}, MessageWriter().put(Command::finish).take()); }

std::vector<GroupReply> Workers::replies(const std::vector<bool>& has_batch) const {
  std::vector<GroupReply> replies(has_batch.size());
  for (auto due = std::count(has_batch.begin() + 1, has_batch.end(), true); due > 0; --due) {
    Message message = cluster_->world().receive(Topic::reply);
    GroupReply& reply = replies.at((message.from - cluster_->first_of_replica()) / group_ranks_);
    MessageReader reader(std::move(message.bytes));
    read(reader, reply.tokens);
    read(reader, reply.prompt_scores);
  }
  return replies;
}

void Workers::release(int64_t group, const UnusedRuns& runs) const {
  post(ranks_of(group), MessageWriter().put(Command::release).put_list(runs.pages).put_list(runs.states).take());
}

void serve_driver(ModelRunner& runner, Cluster& cluster) {
  try {
    Worker(runner, cluster).run();
  } catch (const std::exception& exception) {
    cluster.watchdog().fail(exception);
  }
}

}  // namespace tilewright
