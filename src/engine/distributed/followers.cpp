#include "engine/distributed/followers.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "engine/distributed/cluster.h"
#include "engine/distributed/wire.h"
#include "engine/run/host_memory.h"
#include "engine/run/runner.h"
#include "support/log.h"

namespace tilewright {
namespace {

enum class Order { start, finish, give_back, stop };

class Follower {
 public:
  Follower(Runner& runner, Cluster& cluster) : runner_(runner), cluster_(cluster) {}

  void run() {
    while (true) {
      MessageReader order(cluster_.world().receive(Topic::order).bytes);
      switch (order.get<Order>()) {
        case Order::start: start(order); break;
        case Order::finish: finish(); break;
        case Order::give_back: give_back(order); break;
        case Order::stop: return;
      }
    }
  }

 private:
  void start(MessageReader& order) {
    StepOutline outline;
    ReceivedBatch batch;
    read(order, outline);
    read(order, batch);
    runner_.start(batch.items, outline);
    std::vector<PromptScores> scores = runner_.score_prompts(batch.items, outline);
    // The ranks of a group all draw the same tokens, so its first speaks for it.
    const bool replies = runner_.blueprint().attention_group().rank == 0 && !batch.items.empty();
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

  void give_back(MessageReader& order) const {
    for (const Range pages : order.get_list<Range>()) give_back_pages(runner_.blueprint(), pages);
  }

  Runner& runner_;
  Cluster& cluster_;
  std::deque<std::optional<std::vector<PromptScores>>> in_flight_;  // empty where no reply is due
};

}  // namespace

Followers::Followers(Cluster* cluster) : cluster_(cluster) {
  if (cluster == nullptr) return;
  ranks_ = cluster->parallelism().ranks;
  group_ranks_ = cluster->parallelism().group_ranks();
}

Followers::~Followers() {
  try {
    post({0, ranks_}, MessageWriter().put(Order::stop).take());
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

void Followers::post(Range ranks, const std::string& order) const {
  for (int64_t rank = std::max<int64_t>(ranks.first, 1); rank < ranks.first + ranks.count; ++rank) {
    cluster_->world().post(cluster_->first_of_replica() + static_cast<int>(rank), Topic::order, order);
  }
}

void Followers::start(std::span<const Batch* const> batches, const StepOutline& outline) const {
  if (ranks_ == 1) return;
  for (int64_t group = 0; group < std::ssize(batches); ++group) {
    MessageWriter order;
    write(order.put(Order::start), outline);
    write(order, *batches[group]);
    post(ranks_of(group), order.take());
  }
  // This rank is about to wait for its device, and a long order would not move meanwhile.
  cluster_->world().flush(Topic::order);
}

void Followers::finish() const { post({0, ranks_}, MessageWriter().put(Order::finish).take()); }

std::vector<GroupReply> Followers::replies(const std::vector<bool>& has_batch) const {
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

void Followers::give_back(int64_t group, std::span<const Range> pages) const {
  post(ranks_of(group), MessageWriter().put(Order::give_back).put_list(pages).take());
}

void follow(Runner& runner, Cluster& cluster) {
  try {
    Follower(runner, cluster).run();
  } catch (const std::exception& exception) {
    cluster.watchdog().fail(exception);
  }
}

}  // namespace tilewright
