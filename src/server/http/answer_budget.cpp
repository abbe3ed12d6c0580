#include "server/http/answer_budget.h"

#include <fmt/core.h>

#include <atomic>
#include <mutex>
#include <set>
#include <utility>

#include "server/http/route.h"

namespace tilewright::server {

struct AnswerBudget::Ledger {
  explicit Ledger(size_t limit) : max_bytes(limit) {}

  const size_t max_bytes;
  std::mutex mutex;  // guards these two, and each share's bytes
  size_t total_bytes = 0;
  std::set<Share*> holders;  // those that have bytes, and are not evicted
};

class AnswerBudget::Share {
 public:
  Share(std::shared_ptr<Ledger> ledger, std::function<void()> on_evicted)
      : ledger_(std::move(ledger)), on_evicted_(std::move(on_evicted)) {}

  void exchange(size_t old_bytes, size_t new_bytes) {
    const std::lock_guard lock(ledger_->mutex);
    if (is_evicted_) return;
    bytes_ += new_bytes - old_bytes;
    ledger_->total_bytes += new_bytes - old_bytes;
    if (bytes_ == 0) {
      ledger_->holders.erase(this);
    } else {
      ledger_->holders.insert(this);
    }
    while (ledger_->total_bytes > ledger_->max_bytes) largest().evict();
  }

  bool is_evicted() const { return is_evicted_; }

  // Only once it is evicted, after which its bytes stay as they were.
  HttpError refusal() const {
    const size_t limit = ledger_->max_bytes;
    if (bytes_ > limit) {
      return {400, fmt::format("the answer needs over {} bytes, the server's --max-answer-bytes; ask for less", limit)};
    }
    return {429, fmt::format("answers fill the server's --max-answer-bytes {}, and this one is the largest; try again "
                             "shortly, or ask for less",
                             limit)};
  }

 private:
  // Of equals it is this one, which has only just grown.
  Share& largest() {
    Share* found = this;
    for (Share* holder : ledger_->holders) {
      if (holder->bytes_ > found->bytes_) found = holder;
    }
    return *found;
  }

  void evict() {
    ledger_->holders.erase(this);
    ledger_->total_bytes -= bytes_;
    is_evicted_ = true;
    on_evicted_();
  }

  std::shared_ptr<Ledger> ledger_;
  std::function<void()> on_evicted_;
  size_t bytes_ = 0;
  std::atomic<bool> is_evicted_ = false;
};

AnswerBudget::AnswerBudget(size_t max_bytes) : ledger_(std::make_shared<Ledger>(max_bytes)) {}

std::shared_ptr<AnswerBudget::Share> AnswerBudget::open(std::function<void()> on_evicted) const {
  return std::make_shared<Share>(ledger_, std::move(on_evicted));
}

Hold::Hold(Hold&& other) noexcept : share_(std::move(other.share_)), bytes_(std::exchange(other.bytes_, 0)) {}

Hold& Hold::operator=(Hold&& other) noexcept {
  std::swap(share_, other.share_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

void Hold::resize(size_t bytes) {
  if (share_ && bytes != bytes_) share_->exchange(bytes_, bytes);
  bytes_ = bytes;
}

void Hold::reserve(size_t bytes) {
  add(bytes);
  check();
}

bool Hold::is_evicted() const { return share_ && share_->is_evicted(); }

void Hold::check() const {
  if (is_evicted()) throw share_->refusal();
}

}  // namespace tilewright::server
