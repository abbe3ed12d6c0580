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
#include "engine/range.h"
#include "engine/schedule/request.h"

namespace tilewright {

// The allocator of KV pages, with the prefix cache. A full page that is cached is shared by every sequence of its scope
// that begins with the same tokens, and keeps its contents after the last of them has gone, until it is needed
// elsewhere.
class PagePool {
 public:
  // A sequence's pages, in order.
  using BlockTable = std::vector<int32_t>;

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
  std::optional<int64_t> allocate(BlockTable& pages, Contents contents, int64_t reusable);
  // To enough for this many tokens, or not at all.
  bool grow(BlockTable& pages, int64_t tokens);
  // Says that `pages` now hold `contents`, of which they held `earlier` tokens before. A page that duplicates a cached
  // one is exchanged for it.
  void cache_full_pages(BlockTable& pages, Contents contents, int64_t earlier);
  void release(BlockTable& pages);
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
    int64_t ref_count = 0;
    std::optional<Index::iterator> entry;       // if it is cached
    std::list<int32_t>::iterator lru_position;  // in evictable_, if it is cached and has no references
  };

  Key key_of(const BlockTable& pages, Contents contents, int64_t position) const;
  BlockTable find_prefix(Contents contents) const;
  int64_t idle() const { return std::ssize(empty_) + std::ssize(evictable_); }
  int32_t take();
  int32_t take_idle();
  int32_t take_unused();
  void add_unused(int32_t number);
  void add_ref(int32_t number);
  void remove_ref(int32_t number);

  EngineLimits limits_;
  std::vector<Page> pages_;
  // Runs of pages that were never written, or not since a trim: for each one's end, its first page.
  std::map<int32_t, int32_t> unused_;
  int64_t unused_pages_;
  std::vector<int32_t> empty_;    // written, but of no more use
  std::list<int32_t> evictable_;  // the least recently used first
  Index index_;
};

}  // namespace tilewright
