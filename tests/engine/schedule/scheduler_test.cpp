#include "engine/schedule/scheduler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr TokenId kVocabulary = 1000;
constexpr int64_t kModelContext = 1 << 20;

// A model whose next token depends on every token before it, in order.
TokenId next_token(std::span<const TokenId> tokens) {
  return std::accumulate(tokens.begin(), tokens.end(), 7, [](int sum, int id) { return (sum * 31 + id) % 997; });
}

std::vector<TokenId> continuation(std::vector<TokenId> tokens, int64_t count) {
  for (int64_t i = 0; i < count; ++i) tokens.push_back(next_token(tokens));
  return {tokens.end() - count, tokens.end()};
}

std::vector<TokenId> arange(int length, TokenId first = 1) {
  std::vector<TokenId> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Runs that model over a paged cache. Like real keys and values, a slot depends on all the tokens up to its own.
class Simulation {
 public:
  explicit Simulation(const EngineLimits& asked, std::vector<TokenId> eos_tokens = {})
      : limits(asked.resolved(kModelContext)),
        scheduler(limits, std::move(eos_tokens)),
        cache_(limits.cache_pages * limits.page) {}

  // As Engine::step. Returns each item's count of tokens in the last step that it started.
  std::vector<int64_t> step() {
    std::vector<int64_t> counts;
    while (scheduler.steps_in_flight() < (overlaps ? 2 : 1)) {
      const Batch& batch = scheduler.schedule();
      if (batch.empty()) break;
      counts = start(batch);
    }
    if (in_flight_.empty()) return counts;
    for (const Output& output : scheduler.commit(in_flight_.front())) {
      EXPECT_FALSE(finishes.contains(output.request));
      answers[output.request].push_back(output.token.id);
      if (output.finish) finishes[output.request] = *output.finish;
    }
    in_flight_.pop_front();
    if (max_idle_pages) trim();
    return counts;
  }

  void finish() {
    while (!scheduler.idle()) {
      const bool was_running = !in_flight_.empty();
      ASSERT_TRUE(!step().empty() || was_running);
    }
    EXPECT_EQ(scheduler.free_pages(), limits.cache_pages);
  }

  // Runs a request to its end, and returns how many of its tokens were cached.
  int64_t ask(const std::vector<TokenId>& prompt, int64_t max_tokens = 1, const std::string& scope = "") {
    const RequestId id = scheduler.add({.prompt = prompt, .max_tokens = max_tokens, .cache_scope = scope});
    finish();
    EXPECT_EQ(answers[id], continuation(prompt, max_tokens));
    return starts[id].at(0);
  }

  EngineLimits limits;
  Scheduler scheduler;
  std::map<RequestId, std::vector<TokenId>> answers;
  std::map<RequestId, FinishReason> finishes;
  std::map<RequestId, std::vector<int64_t>> starts;  // the cached tokens at each
  bool overlaps = false;
  std::optional<int64_t> max_idle_pages;  // as on `cpu`, which never overlaps
  TokenId damaged = -1;                   // a sequence that has this token has no finite logits

 private:
  std::vector<int64_t> start(const Batch& batch) {
    std::vector<int64_t> counts;
    std::vector<SampledToken> sampled;
    for (const BatchItem& item : batch) {
      EXPECT_FALSE(item.tokens.empty());
      counts.push_back(std::ssize(item.tokens));
      if (item.starts) starts[item.request].push_back(item.first_position);
      EXPECT_FALSE(item.starts && item.pending_sample) << "the sampler needs every token of a sequence that starts";
      write(item);
    }
    for (const BatchItem& item : batch) {
      const std::vector<TokenId> tokens = read(item);
      if (item.samples) sampled.push_back({next_token(tokens), std::ranges::count(tokens, damaged) == 0 ? 0 : NAN});
    }
    check_holders(batch);
    EXPECT_LE(std::ssize(batch), limits.sequences);
    EXPECT_LE(std::accumulate(counts.begin(), counts.end(), int64_t{0}), limits.step_tokens);
    in_flight_.push_back(sampled);
    return counts;
  }

  // Pages that are given back lose their contents, and those that keep any are held or within the limit.
  void trim() {
    for (const Range pages : scheduler.trim_pages(*max_idle_pages)) {
      std::fill_n(cache_.begin() + pages.first * limits.page, pages.count * limits.page, std::vector<TokenId>());
    }
    int64_t written = 0;
    for (int64_t page = 0; page < limits.cache_pages; ++page) written += cache_[page * limits.page].empty() ? 0 : 1;
    EXPECT_LE(written, limits.cache_pages - scheduler.free_pages() + *max_idle_pages);
  }

  std::vector<TokenId>& slot(const BatchItem& item, int64_t position) {
    EXPECT_LT(position / limits.page, std::ssize(item.block_table));
    return cache_.at(item.block_table[position / limits.page] * limits.page + position % limits.page);
  }

  void write(const BatchItem& item) {
    std::vector<TokenId> prefix;
    if (item.first_position > 0) prefix = slot(item, item.first_position - 1);
    for (int64_t i = 0; i < std::ssize(item.tokens); ++i) {
      prefix.push_back(item.pending_sample ? in_flight_.back().at(*item.pending_sample).id : item.tokens[i]);
      slot(item, item.first_position + i) = prefix;
    }
  }

  std::vector<TokenId> read(const BatchItem& item) {
    std::vector<TokenId> tokens;
    for (int64_t position = 0; position < item.end_position(); ++position) {
      const std::vector<TokenId>& held = slot(item, position);
      tokens.push_back(held.empty() ? -1 : held.back());
      EXPECT_EQ(held, tokens) << "request " << item.request << " reads another's page";
    }
    return tokens;
  }

  // Every page is free or held, and one that is still to be written has one holder.
  void check_holders(const Batch& batch) const {
    std::map<int32_t, int> holders;
    for (const BatchItem& item : batch) {
      for (const int32_t page : item.block_table) ++holders[page];
    }
    EXPECT_EQ(std::ssize(holders) + scheduler.free_pages(), limits.cache_pages);
    for (const BatchItem& item : batch) {
      for (const int32_t page : item.block_table.subspan(item.first_position / limits.page))
        EXPECT_EQ(holders[page], 1);
    }
  }

  std::vector<std::vector<TokenId>> cache_;
  std::deque<std::vector<SampledToken>> in_flight_;
};

TEST(Scheduler, PrefillsALongPromptInChunksAndSamplesOnlyAfterTheLast) {
  Simulation run({.step_tokens = 8});
  run.scheduler.add({arange(19), 2});
  EXPECT_THAT(run.step(), ElementsAre(8));
  EXPECT_THAT(run.step(), ElementsAre(8));
  EXPECT_THAT(run.answers, IsEmpty());
  EXPECT_THAT(run.step(), ElementsAre(3));
  EXPECT_THAT(run.step(), ElementsAre(1));
  EXPECT_TRUE(run.scheduler.idle());
  EXPECT_EQ(run.answers[0], continuation(arange(19), 2));
}

TEST(Scheduler, KeepsDecodingWhileANewPromptIsPrefilled) {
  Simulation run({.step_tokens = 8});
  run.scheduler.add({arange(3), 10});
  EXPECT_THAT(run.step(), ElementsAre(3));
  run.scheduler.add({arange(10), 10});
  run.scheduler.add({arange(2), 10});
  EXPECT_THAT(run.step(), ElementsAre(1, 7));
  EXPECT_THAT(run.step(), ElementsAre(1, 3, 2));
  EXPECT_THAT(run.step(), ElementsAre(1, 1, 1));
}

TEST(Scheduler, StartsAWaitingRequestAsSoonAsAnotherFinishes) {
  Simulation run({.sequences = 2});
  for (const int max_tokens : {1, 5, 5}) run.scheduler.add({arange(4), max_tokens});
  EXPECT_THAT(run.step(), ElementsAre(4, 4));
  EXPECT_THAT(run.step(), ElementsAre(1, 4));
}

TEST(Scheduler, StopsAtAnEndTokenUnlessToldToIgnoreIt) {
  const std::vector<TokenId> answer = continuation(arange(4), 6);
  Simulation run({}, {kVocabulary - 1, answer[2]});
  run.scheduler.add({arange(4), 6});
  run.scheduler.add({.prompt = arange(4), .max_tokens = 6, .ignore_eos = true});
  run.finish();
  EXPECT_EQ(run.answers[0], continuation(arange(4), 3));
  EXPECT_EQ(run.finishes[0], FinishReason::stop);
  EXPECT_EQ(run.answers[1], answer);
  EXPECT_EQ(run.finishes[1], FinishReason::length);
}

TEST(Scheduler, StopsAtTheEndOfTheContext) {
  Simulation run({.context = 10});
  run.scheduler.add({arange(7), std::numeric_limits<int64_t>::max()});
  run.finish();
  EXPECT_EQ(run.answers[0], continuation(arange(7), 3));
  EXPECT_EQ(run.finishes[0], FinishReason::length);
}

TEST(Scheduler, PreemptsTheNewestSequenceWhenPagesRunOut) {
  Simulation run({.cache_pages = 4, .page = 4});
  run.scheduler.add({arange(4), 12});
  run.scheduler.add({arange(4, 50), 12});
  run.finish();
  EXPECT_THAT(run.starts[0], ElementsAre(0));
  EXPECT_THAT(run.starts[1], ElementsAre(0, 0));
  EXPECT_EQ(run.answers[0], continuation(arange(4), 12));
  EXPECT_EQ(run.answers[1], continuation(arange(4, 50), 12));
}

TEST(Scheduler, FreesACancelledRequestAtOnce) {
  Simulation run({.sequences = 1});
  const RequestId running = run.scheduler.add({arange(40), 9});
  const RequestId waiting = run.scheduler.add({arange(40), 9});
  run.step();
  EXPECT_EQ(run.scheduler.free_pages(), run.limits.cache_pages - 3);
  for (const RequestId id : {running, waiting, running}) run.scheduler.cancel(id);
  EXPECT_TRUE(run.scheduler.idle());
  EXPECT_EQ(run.scheduler.free_pages(), run.limits.cache_pages);
  EXPECT_THAT(run.step(), IsEmpty());
}

TEST(Scheduler, GivesEveryRequestItsOwnAnswerUnderRandomLoad) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int64_t max) { return 1 + static_cast<int>(random() % max); };
    Simulation run({.step_tokens = upto(20), .sequences = upto(6), .cache_pages = 2 + upto(12), .page = upto(5)});
    std::map<RequestId, std::vector<TokenId>> expected;
    for (int arrival = 0; arrival < 20; ++arrival) {
      const std::vector<TokenId> prompt = arange(upto(run.limits.context - 1), upto(500));
      const int64_t count = upto(run.limits.context - std::ssize(prompt));
      expected[run.scheduler.add({prompt, count})] = continuation(prompt, count);
      for (int steps = upto(4); steps > 1; --steps) run.step();
      if (upto(5) > 1) continue;
      const RequestId cancelled = upto(arrival + 1) - 1;
      run.scheduler.cancel(cancelled);
      expected.erase(cancelled);
    }
    run.finish();
    for (const auto& [id, answer] : expected) ASSERT_EQ(run.answers[id], answer) << "request " << id;
  }
}

TEST(Overlap, StopsFailsCancelsAndPreemptsExactlyUnderRandomLoad) {
  const std::vector<TokenId> eos_tokens = arange(60, 900);
  std::map<FinishReason, int> finishes;
  int preempted = 0;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int64_t max) { return 1 + static_cast<int>(random() % max); };
    Simulation run({.step_tokens = upto(20), .sequences = upto(6), .cache_pages = 2 + upto(12), .page = upto(5)},
                   eos_tokens);
    run.overlaps = true;
    run.damaged = kVocabulary - 1;
    std::map<RequestId, std::vector<TokenId>> expected;
    for (int arrival = 0; arrival < 20; ++arrival) {
      std::vector<TokenId> prompt = arange(upto(run.limits.context - 1), upto(3));
      if (upto(8) == 1) prompt.back() = run.damaged;
      const int64_t count = upto(run.limits.context - std::ssize(prompt));
      std::vector<TokenId> answer = continuation(prompt, prompt.back() == run.damaged ? 1 : count);
      if (const auto end = std::ranges::find_first_of(answer, eos_tokens); end != answer.end()) {
        answer.erase(end + 1, answer.end());
      }
      expected[run.scheduler.add({prompt, count})] = answer;
      for (int steps = upto(4); steps > 1; --steps) run.step();
      if (upto(5) > 1) continue;
      const RequestId cancelled = upto(arrival + 1) - 1;
      run.scheduler.cancel(cancelled);
      expected[cancelled].resize(run.answers[cancelled].size());
    }
    run.finish();
    for (const auto& [id, answer] : expected) ASSERT_EQ(run.answers[id], answer) << "request " << id;
    for (const auto& [id, finish] : run.finishes) ++finishes[finish];
    for (const auto& [id, starts] : run.starts) preempted += starts.size() > 1 ? 1 : 0;
  }
  for (const FinishReason finish : {FinishReason::stop, FinishReason::length, FinishReason::error})
    EXPECT_GT(finishes[finish], 100);
  EXPECT_GT(preempted, 100);
}

TEST(Overlap, GivesAPlaceAndAPrefixToTheVeryNextStep) {
  Simulation run({.sequences = 1, .page = 4});
  run.overlaps = true;
  for (int i = 0; i < 2; ++i) run.scheduler.add({arange(9), 1});
  EXPECT_THAT(run.step(), ElementsAre(1));
  EXPECT_THAT(run.starts[1], ElementsAre(8));
}

TEST(PrefixCache, ForgetsThePagesOfARequestThatFailed) {
  Simulation run({.page = 4});
  run.damaged = 9;
  run.scheduler.add({arange(9), 5});
  run.finish();
  EXPECT_EQ(run.finishes[0], FinishReason::error);
  EXPECT_EQ(run.ask(arange(7)), 0);
  EXPECT_EQ(run.ask(arange(7)), 4);
}

TEST(PrefixCache, ServesFullPagesButNeverTheLastToken) {
  Simulation run({.page = 4});
  EXPECT_EQ(run.ask(arange(14)), 0);
  EXPECT_EQ(run.ask(arange(14)), 12);
  EXPECT_EQ(run.ask(arange(12)), 8);
  EXPECT_EQ(run.ask({1, 2, 3, 4, 5, 6, 7, 0, 9}), 4);
  EXPECT_EQ(run.ask(arange(9, 5)), 0) << "the same tokens after another prefix";
}

TEST(PrefixCache, ServesAnAnswerToTheNextTurn) {
  Simulation run({.page = 4});
  std::vector<TokenId> chat = arange(3);
  run.ask(chat, 9);
  for (const TokenId id : continuation(chat, 9)) chat.push_back(id);
  chat.push_back(5);
  EXPECT_EQ(run.ask(chat), 8) << "the answer's last token was never computed";
}

TEST(PrefixCache, ServesAPrefixOnlyWithinItsScope) {
  Simulation run({.page = 4});
  for (const std::string scope : {"ann", "", "bob"}) EXPECT_EQ(run.ask(arange(14), 1, scope), 0);
  for (const std::string scope : {"ann", "", "bob"}) EXPECT_EQ(run.ask(arange(14), 1, scope), 12);
}

TEST(PrefixCache, KeepsEqualPagesOfTwoScopesApartWhileTheyRun) {
  Simulation run({.page = 4});
  for (const char* scope : {"ann", "bob"})
    run.scheduler.add({.prompt = arange(9), .max_tokens = 3, .cache_scope = scope});
  run.step();
  EXPECT_EQ(run.limits.cache_pages - run.scheduler.free_pages(), 3 + 3) << "the count of free pages would tell";
}

TEST(PrefixCache, CanBeTurnedOff) {
  Simulation run({.page = 4, .prefix_caching = false});
  run.ask(arange(14));
  EXPECT_EQ(run.ask(arange(14)), 0);
}

TEST(PrefixCache, HoldsOneCopyOfWhatRunningSequencesShare) {
  Simulation run({.page = 4});
  for (int i = 0; i < 2; ++i) run.scheduler.add({arange(9), 3});
  EXPECT_THAT(run.step(), ElementsAre(9, 9));
  run.scheduler.add({arange(9), 3});
  EXPECT_THAT(run.step(), ElementsAre(1, 1, 1));
  EXPECT_EQ(run.limits.cache_pages - run.scheduler.free_pages(), 2 + 3);
}

TEST(PrefixCache, EvictsTheEndOfTheLeastRecentlyUsedPrefix) {
  Simulation run({.cache_pages = 5, .page = 4});
  run.ask(arange(9));
  run.ask(arange(9, 50));
  run.ask(arange(9));
  run.ask(arange(5, 100));
  EXPECT_EQ(run.ask(arange(9)), 8);
  EXPECT_EQ(run.ask(arange(9, 50)), 4);
}

TEST(PrefixCache, KeepsTheBeginningOfTheNewestPrefixWithinALimitOnIdlePages) {
  Simulation run({.page = 4});
  run.max_idle_pages = 3;
  run.ask(arange(9, 100));
  run.ask(arange(21));
  EXPECT_EQ(run.ask(arange(21)), 12);
  EXPECT_EQ(run.ask(arange(9, 100)), 0);
}

TEST(PrefixCache, GivesAPreemptedSequenceThePagesThatSurvive) {
  Simulation run({.cache_pages = 6, .page = 4});
  run.scheduler.add({arange(8), 7});
  run.scheduler.add({arange(8, 50), 7});
  run.finish();
  EXPECT_THAT(run.starts[1], ElementsAre(0, 8));
  EXPECT_EQ(run.answers[1], continuation(arange(8, 50), 7));
}

TEST(PrefixCache, NeverServesOtherContentsUnderRandomLoad) {
  int hits = 0, resumed_with_hits = 0;
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int64_t max) { return 1 + static_cast<int>(random() % max); };
    Simulation run({.step_tokens = upto(20), .sequences = upto(6), .cache_pages = 2 + upto(12), .page = upto(4)});
    run.overlaps = seed % 2 == 0;
    if (seed % 4 == 1) run.max_idle_pages = seed / 4 % 5;
    std::map<RequestId, std::vector<TokenId>> expected;
    std::vector<std::vector<TokenId>> histories(1);
    for (int arrival = 0; arrival < 30; ++arrival) {
      // Some of an earlier history, then so few kinds of token that equal pages often follow different prefixes.
      std::vector<TokenId> tokens = histories[upto(std::ssize(histories)) - 1];
      tokens.resize(upto(std::ssize(tokens) + 1) - 1);
      const int length = upto(run.limits.context - 1);
      while (std::ssize(tokens) < length) tokens.push_back(upto(2));
      tokens.resize(length);
      const std::vector<TokenId> answer = continuation(tokens, upto(run.limits.context - length));
      expected[run.scheduler.add({tokens, std::ssize(answer)})] = answer;
      tokens.insert(tokens.end(), answer.begin(), answer.end());
      histories.push_back(tokens);
      for (int steps = upto(8); steps > 1; --steps) run.step();
      if (upto(5) > 1) continue;
      const RequestId cancelled = upto(arrival + 1) - 1;
      run.scheduler.cancel(cancelled);
      expected.erase(cancelled);
    }
    run.finish();
    for (const auto& [id, answer] : expected) {
      ASSERT_EQ(run.answers[id], answer) << "request " << id;
      hits += run.starts[id].front() > 0 ? 1 : 0;
      resumed_with_hits += run.starts[id].size() > 1 && run.starts[id].back() > 0 ? 1 : 0;
    }
  }
  EXPECT_GT(hits, 1000);
  EXPECT_GT(resumed_with_hits, 100);
}

TEST(Request, IsRefusedByName) {
  const auto refusal = [](const Request& request) { return error_of([&] { check_request(request, kVocabulary, 8); }); };
  EXPECT_THAT(refusal({}), HasSubstr("no tokens"));
  EXPECT_THAT(refusal({arange(8)}), HasSubstr("8 tokens, which leaves no room for output in a context of 8"));
  EXPECT_THAT(refusal({{1, kVocabulary}}), HasSubstr("token id 1000"));
  EXPECT_THAT(refusal({{-1}}), HasSubstr("token id -1"));
  EXPECT_THAT(refusal({{1}, 0}), HasSubstr("max_tokens is 0"));
  EXPECT_THAT(refusal({{1}, 1, {.temperature = -1}}), HasSubstr("temperature is -1"));
  EXPECT_THAT(refusal({{1}, 1, {.top_k = -2}}), HasSubstr("top_k is -2"));
  EXPECT_THAT(refusal({{1}, 1, {.top_p = 0}}), HasSubstr("top_p is 0"));
  EXPECT_NO_THROW(check_request({arange(7)}, kVocabulary, 8));
}

}  // namespace
}  // namespace tilewright
