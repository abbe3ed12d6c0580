#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/config/limits.h"
#include "engine/schedule/request.h"
#include "engine/weights/weight_source.h"

namespace tilewright {

// Hands out the pages of the KV cache. A full page that was published is shared by every sequence of its scope that
// begins with the same tokens, and keeps its contents after the last of them has gone, until it is needed elsewhere.
class PagePool {
 public:
  // A sequence's pages, in order.
  using Pages = std::vector<int32_t>;

  // What identifies the contents of a sequence's pages.
  struct Contents {
    std::string_view scope;  // as Request::cache_scope
    std::span<const TokenId> tokens;
  };

  // `limits` are resolved.
  explicit PagePool(const EngineLimits& limits);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // Those that no sequence holds, whether or not they keep their contents.
  int64_t available() const { return unused_pages_ + idle(); }

  // Gives a sequence that has no pages enough for `contents`, or none. Returns how many of the tokens they already
  // hold, which is at most `reusable`: the logits of the others are needed.
  std::optional<int64_t> start(Pages& pages, Contents contents, int64_t reusable);
  // To enough for this many tokens, or not at all.
  bool grow(Pages& pages, int64_t tokens);
  // Says that `pages` now hold `contents`, of which they held `earlier` tokens before. A page that has become the twin
  // of a published one is exchanged for it.
  void publish(Pages& pages, Contents contents, int64_t earlier);
  void release(Pages& pages);
  // No later sequence finds the pages that hold a beginning of `contents`, nor any that follow those.
  void forget(Contents contents);
  // Leaves at most `max_idle` pages that have been written and that no sequence holds, and evicts if it must. Returns
  // the runs of unused pages that the others have joined, whose memory is not needed until they are handed out again.
  std::vector<Range> trim(int64_t max_idle);
  // Empties every page that no sequence holds.
  void evict_all();

 private:
  static constexpr int32_t kNoPage = -1;

  // The page before, this one's tokens, and for a first page its scope. Keys are compared whole. A page's number
  // can stand for its whole prefix because it is never evicted before the pages that follow it: whoever holds one of
  // those holds it too, and releases it later.
  using Key = std::tuple<int32_t, std::vector<TokenId>, std::string>;
  using Index = std::map<Key, int32_t>;

  struct Page {
    int64_t holders = 0;
    std::optional<Index::iterator> entry;  // if it is published
    std::list<int32_t>::iterator place;    // in kept_, if it is published and has no holders
  };

  Key key_of(const Pages& pages, Contents contents, int64_t position) const;
  Pages find_prefix(Contents contents) const;
  int64_t idle() const { return std::ssize(empty_) + std::ssize(kept_); }
  int32_t take();
  int32_t take_idle();
  int32_t take_unused();
  void add_unused(int32_t number);
  void share(int32_t number);
  void drop(int32_t number);

  EngineLimits limits_;
  std::vector<Page> pages_;
  // Runs of pages that were never written, or not since a trim: for each one's end, its first page.
  std::map<int32_t, int32_t> unused_;
  int64_t unused_pages_;
  std::vector<int32_t> empty_;  // written, but of no more use
  std::list<int32_t> kept_;     // the least recently used first
  Index index_;
};

}  // namespace tilewright
