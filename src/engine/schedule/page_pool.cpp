#include "engine/schedule/page_pool.h"

#include <algorithm>
#include <set>

namespace tilewright {

PagePool::PagePool(const EngineLimits& limits)
    : limits_(limits),
      pages_(limits.cache_pages),
      unused_{{static_cast<int32_t>(limits.cache_pages), 0}},
      unused_pages_(limits.cache_pages) {}

std::optional<int64_t> PagePool::allocate(BlockTable& pages, Contents contents, int64_t reusable) {
  const std::span tokens = contents.tokens;
  BlockTable prefix = find_prefix({contents.scope, tokens.first(reusable)});
  const int64_t held = std::ranges::count_if(prefix, [this](int32_t number) { return pages_[number].ref_count > 0; });
  if (limits_.pages_for(std::ssize(tokens)) - held > available()) return std::nullopt;
  const int64_t found_tokens = std::ssize(prefix) * limits_.page;
  pages = std::move(prefix);
  for (const int32_t number : pages) add_ref(number);
  grow(pages, std::ssize(tokens));
  return found_tokens;
}

bool PagePool::grow(BlockTable& pages, int64_t tokens) {
  const int64_t needed = limits_.pages_for(tokens);
  if (needed - std::ssize(pages) > available()) return false;
  while (std::ssize(pages) < needed) pages.push_back(take());
  return true;
}

void PagePool::cache_full_pages(BlockTable& pages, Contents contents, int64_t earlier) {
  if (!limits_.prefix_caching) return;
  for (int64_t i = earlier / limits_.page; i < std::ssize(contents.tokens) / limits_.page; ++i) {
    const auto [entry, is_new] = index_.try_emplace(key_of(pages, contents, i), pages[i]);
    if (is_new) {
      pages_[pages[i]].entry = entry;
    } else {
      add_ref(entry->second);
      remove_ref(std::exchange(pages[i], entry->second));
    }
  }
}

// From the end, so that a prefix outlives what follows it.
void PagePool::release(BlockTable& pages) {
  for (; !pages.empty(); pages.pop_back()) remove_ref(pages.back());
}

// The first page stays cached, to be evicted in its turn, but under a key that no sequence has.
void PagePool::forget(Contents contents) {
  const BlockTable prefix = find_prefix(contents);
  if (prefix.empty()) return;
  std::optional<Index::iterator>& entry = pages_[prefix.front()].entry;
  index_.erase(*entry);
  entry = index_.emplace(Key{prefix.front(), {}, {}}, prefix.front()).first;
}

std::vector<Range> PagePool::trim(int64_t max_idle) {
  std::set<int32_t> trimmed;
  while (idle() > max_idle) add_unused(*trimmed.insert(take_idle()).first);
  std::vector<Range> runs;
  for (auto next = trimmed.begin(); next != trimmed.end();) {
    const auto [end, first] = *unused_.upper_bound(*next);
    runs.push_back({first, end - first});
    next = trimmed.lower_bound(end);
  }
  return runs;
}

void PagePool::evict_all() {
  for (; !evictable_.empty(); evictable_.pop_front()) {
    index_.erase(*std::exchange(pages_[evictable_.front()], {}).entry);
    empty_.push_back(evictable_.front());
  }
}

PagePool::Key PagePool::key_of(const BlockTable& pages, Contents contents, int64_t position) const {
  const auto own = contents.tokens.subspan(position * limits_.page, limits_.page);
  if (position == 0) return {kNoPage, std::vector(own.begin(), own.end()), std::string(contents.scope)};
  return {pages[position - 1], std::vector(own.begin(), own.end()), std::string()};
}

PagePool::BlockTable PagePool::find_prefix(Contents contents) const {
  BlockTable prefix;
  while (std::ssize(prefix) < std::ssize(contents.tokens) / limits_.page) {
    const auto entry = index_.find(key_of(prefix, contents, std::ssize(prefix)));
    if (entry == index_.end()) break;
    prefix.push_back(entry->second);
  }
  return prefix;
}

// An empty page has its memory already, and a cached one may yet be hit.
int32_t PagePool::take() {
  const int32_t number = empty_.empty() && unused_pages_ > 0 ? take_unused() : take_idle();
  pages_[number].ref_count = 1;
  return number;
}

int32_t PagePool::take_idle() {
  const int32_t number = empty_.empty() ? evictable_.front() : empty_.back();
  Page& page = pages_[number];
  if (page.entry) {
    index_.erase(*page.entry);
    evictable_.pop_front();
  } else {
    empty_.pop_back();
  }
  page = {};
  return number;
}

// The lowest, so that pages in use lie together, and share few of the system's pages with unused ones.
int32_t PagePool::take_unused() {
  const auto run = unused_.begin();
  const int32_t number = run->second++;
  if (run->second == run->first) unused_.erase(run);
  --unused_pages_;
  return number;
}

void PagePool::add_unused(int32_t number) {
  const auto before = unused_.extract(number);
  const int32_t first = before.empty() ? number : before.mapped();
  const auto after = unused_.upper_bound(number);
  const bool joins = after != unused_.end() && after->second == number + 1;
  unused_[joins ? after->first : number + 1] = first;
  ++unused_pages_;
}

void PagePool::add_ref(int32_t number) {
  Page& page = pages_[number];
  if (page.ref_count++ == 0) evictable_.erase(page.lru_position);
}

void PagePool::remove_ref(int32_t number) {
  Page& page = pages_[number];
  if (--page.ref_count > 0) return;
  if (page.entry) {
    page.lru_position = evictable_.insert(evictable_.end(), number);
  } else {
    empty_.push_back(number);
  }
}

}  // namespace tilewright
