#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace tilewright::server {

// One limit on the memory of all answers, from admission until their clients have taken them. When it is passed, the
// largest answer is evicted, so clients that don't read can't crowd out smaller answers. Safe across threads.
class AnswerBudget {
 public:
  // One answer's part, which is the sum of its Holds.
  class Share;

  explicit AnswerBudget(size_t max_bytes);

  // `on_evicted` is called at most once, on any thread, and must soon have the answer freed. It may not use the budget.
  std::shared_ptr<Share> open(std::function<void()> on_evicted) const;

 private:
  struct Ledger;

  std::shared_ptr<Ledger> ledger_;
};

// Some bytes of a Share, for as long as this lives. With no share it counts nothing.
class Hold {
 public:
  Hold() = default;
  explicit Hold(std::shared_ptr<AnswerBudget::Share> share) : share_(std::move(share)) {}
  ~Hold() { resize(0); }
  Hold(Hold&& other) noexcept;
  Hold& operator=(Hold&& other) noexcept;

  // An empty one of the same share.
  Hold another() const { return Hold(share_); }

  // For memory that is already taken. It may evict any answer, this one included.
  void resize(size_t bytes);
  void add(size_t bytes) { resize(bytes_ + bytes); }
  // For memory that is about to be taken: as `add`, and then `check`.
  void reserve(size_t bytes);

  bool is_evicted() const;
  // Once evicted, throws HttpError: 429, or 400 if the answer is too large by itself.
  void check() const;

 private:
  std::shared_ptr<AnswerBudget::Share> share_;
  size_t bytes_ = 0;
};

}  // namespace tilewright::server
