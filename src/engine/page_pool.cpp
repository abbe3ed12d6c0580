#include "engine/page_pool.h"

#include <algorithm>
#include <numeric>

namespace tilewright {

PagePool::PagePool(const EngineLimits& limits)
    : limits_(limits), pages_(limits.cache_pages), empty_(limits.cache_pages) {
  // Low pages go out first and are reused first, so that a host commits memory only for those that hold something.
  std::iota(empty_.rbegin(), empty_.rend(), 0);
}

std::optional<int64_t> PagePool::start(Pages& pages, std::span<const TokenId> tokens, int64_t reusable) {
  Pages prefix = find_prefix(tokens.first(reusable));
  const int64_t held = std::ranges::count_if(prefix, [this](int32_t number) { return pages_[number].holders > 0; });
  if (limits_.pages_for(std::ssize(tokens)) - held > available()) return std::nullopt;
  const int64_t found_tokens = std::ssize(prefix) * limits_.page;
  pages = std::move(prefix);
  for (const int32_t number : pages) share(number);
  grow(pages, std::ssize(tokens));
  return found_tokens;
}

bool PagePool::grow(Pages& pages, int64_t tokens) {
  const int64_t needed = limits_.pages_for(tokens);
  if (needed - std::ssize(pages) > available()) return false;
  while (std::ssize(pages) < needed) pages.push_back(take());
  return true;
}

void PagePool::publish(Pages& pages, std::span<const TokenId> tokens, int64_t earlier) {
  if (!limits_.caches_prefixes) return;
  for (int64_t i = earlier / limits_.page; i < std::ssize(tokens) / limits_.page; ++i) {
    const auto [entry, is_new] = index_.try_emplace(key_of(pages, tokens, i), pages[i]);
    if (is_new) {
      pages_[pages[i]].entry = entry;
    } else {
      share(entry->second);
      drop(std::exchange(pages[i], entry->second));
    }
  }
}

// From the end, so that a prefix outlives what follows it.
void PagePool::release(Pages& pages) {
  for (; !pages.empty(); pages.pop_back()) drop(pages.back());
}

// The first page stays published, to be evicted in its turn, but under a key that no sequence has.
void PagePool::forget(std::span<const TokenId> tokens) {
  const Pages prefix = find_prefix(tokens);
  if (prefix.empty()) return;
  std::optional<Index::iterator>& entry = pages_[prefix.front()].entry;
  index_.erase(*entry);
  entry = index_.emplace(Key{prefix.front(), {}}, prefix.front()).first;
}

PagePool::Key PagePool::key_of(const Pages& pages, std::span<const TokenId> tokens, int64_t position) const {
  const auto own = tokens.subspan(position * limits_.page, limits_.page);
  return {position == 0 ? kNoPage : pages[position - 1], {own.begin(), own.end()}};
}

PagePool::Pages PagePool::find_prefix(std::span<const TokenId> tokens) const {
  Pages prefix;
  while (std::ssize(prefix) < std::ssize(tokens) / limits_.page) {
    const auto entry = index_.find(key_of(prefix, tokens, std::ssize(prefix)));
    if (entry == index_.end()) break;
    prefix.push_back(entry->second);
  }
  return prefix;
}

int32_t PagePool::take() {
  const int32_t number = empty_.empty() ? kept_.front() : empty_.back();
  Page& page = pages_[number];
  if (page.entry) {
    index_.erase(*page.entry);
    kept_.pop_front();
  } else {
    empty_.pop_back();
  }
  page = {.holders = 1};
  return number;
}

void PagePool::share(int32_t number) {
  Page& page = pages_[number];
  if (page.holders++ == 0) kept_.erase(page.place);
}

void PagePool::drop(int32_t number) {
  Page& page = pages_[number];
  if (--page.holders > 0) return;
  if (page.entry) {
    page.place = kept_.insert(kept_.end(), number);
  } else {
    empty_.push_back(number);
  }
}

}  // namespace tilewright
