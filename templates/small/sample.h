#pragma once

#include "templates/common/numeric.h"
#include "templates/common/report.h"
#include "templates/small/run.h"
#include "templates/small/sample_args.h"
#include "templates/small/sample_draw.h"
#include "templates/small/sample_row.h"
#include "templates/small/sample_run.h"

namespace tw::sample {

// A block takes a row.
template <class Given>
struct Sample {
  using Args = sample::Args;
  using S = Spec<Given>;
  using Logits = BlockLogits<typename S::T, S::kAlign>;

  static TW_DEVICE void run(const Args& args) {
    for_block_items(args.rows, [&](int64 row) {
      const Logits given(args, row, Summarised::as_given);
      const LogSoftmax log_softmax = log_softmax_of(given);
      const int token = args.draws() ? draw(args, row, log_softmax.top) : args.tokens[row];
      if (thread_index() == 0) {
        args.logprobs[row] = log_softmax(given.at(token));
        check_indices(args, row, token);
      }
      list_top(args, row, given, log_softmax);
    });
  }

 private:
  static TW_DEVICE void check_indices(const Args& args, int64 row, int token) {
    if (token < 0 || token >= args.vocab) report(args.bad_indices, BadIndex::scored_token);
    const int slot = args.slots == nullptr ? kPaddingIndex : args.slots[row];
    if (slot < kPaddingIndex || slot >= args.table_rows) report(args.bad_indices, BadIndex::penalty_slot);
  }

  static TW_DEVICE int draw(const Args& args, int64 row, float given_top) {
    const Logits logits(args, row, Summarised::to_draw);
    const int token = draw_token(logits, logits.adjustment().applies() ? logits.top() : given_top, args, row);
    // Other threads may still be reading the token's count.
    block_barrier();
    if (thread_index() == 0) {
      args.tokens[row] = token;
      logits.adjustment().count(token);
    }
    return token;
  }

  // Puts the `count` largest logits into shared memory, in any order. Returns how many of them are above -inf.
  static TW_DEVICE int gather_leaders(const Logits& logits, int count) {
    SampleShared& shared = sample_shared();
    const auto put = [&](int place, int id, float logit) {
      shared.leader_logits[place] = logit;
      shared.leader_ids[place] = id;
    };
    const float threshold = float_max(logits.kth_largest(count), -kLargestFloat);
    if (thread_index() == 0) shared.leaders = 0;
    block_barrier();
    logits.for_each(threshold, [&](int id, float logit) {
      if (logit > threshold) put(atomic_add(&shared.leaders, 1), id, logit);
    });
    block_barrier();
    int found = shared.leaders;
    // Any number may tie for the last places, which go to the lowest ids.
    for (int id = -1; found < count; ++found) {
      id = logits.first_with(threshold, id + 1);
      if (id < 0) break;
      if (thread_index() == 0) put(found, id, threshold);
    }
    block_barrier();
    return found;
  }

  static TW_DEVICE void list_top(const Args& args, int64 row, const Logits& logits, LogSoftmax log_softmax) {
    const int count = args.top_count(row);
    const int found = count == 0 ? 0 : gather_leaders(logits, count);
    const SampleShared& shared = sample_shared();
    const auto leader = [&](int i) { return Entrant{shared.leader_logits[i], shared.leader_ids[i]}; };
    if (thread_index() < found) {
      const Entrant own = leader(thread_index());
      int place = 0;
      for (int other = 0; other < found; ++other) place += leader(other).beats(own) ? 1 : 0;
      args.set_top(row, place, own.id, log_softmax(own.score));
    } else if (thread_index() < args.top) {
      args.set_top(row, thread_index(), -1, -infinity());
    }
  }
};

}  // namespace tw::sample
