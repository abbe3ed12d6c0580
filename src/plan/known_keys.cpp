#include "plan/known_keys.h"

#include <algorithm>

#include "support/strings.h"

namespace tilewright {

// Far more than any op has keys.
constexpr size_t kMaxSettings = 100;

KnownKeys::KnownKeys(const Op& op, std::string_view settings) : op_(op), entries_{{"op", std::string(op.name())}} {
  const std::string lowered = to_lower(settings);
  for (const std::string_view setting : split(lowered, ',')) {
    if (trim(setting).empty()) continue;
    const std::vector<std::string_view> sides = split(setting, '=');
    if (sides.size() != 2) refuse("expected key=value but found " + in_quotes(trim(setting)));
    if (entries_.size() > kMaxSettings) refuse(fmt::format("there are more than {} settings", kMaxSettings));
    Entry entry{.name = std::string(trim(sides[0])), .value = std::string(trim(sides[1])), .is_setting = true};
    entry.reason = printable(entry.name + " is " + entry.value);
    const bool is_bound = std::ranges::count(op.declaration().sizes, entry.name, &SizeForm::name) != 0;
    std::vector<Entry>& list = is_bound ? bounds_ : entries_;
    if (std::ranges::count(list, entry.name, &Entry::name) != 0) refuse(printable(entry.name) + " is given twice");
    list.push_back(std::move(entry));
  }
}

const KnownKeys::Entry* KnownKeys::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found != entries_.end() ? &*found : nullptr;
}

std::optional<std::string> KnownKeys::text(std::string_view name) const {
  if (const Entry* entry = find(name)) return entry->value;
  const KeySpec* key = op_.key(name);
  if (key == nullptr || key->fallback.empty()) return {};
  if (key->fallback_for != nullptr) return std::string(key->fallback_for(text(key->depends_on).value_or("")));
  return key->fallback.starts_with('=') ? text(key->fallback.substr(1)) : std::string(key->fallback);
}

int64_t KnownKeys::integer(std::string_view name) const {
  const std::string value = text(name).value_or("0");
  const std::optional<int64_t> number = parse_integer(value);
  if (number && *number >= 0 && *number <= kLargestSize) return *number;
  refuse(fmt::format("{} is {}; expected a whole number from 0 to {}", name, in_quotes(value), kLargestSize));
}

void KnownKeys::learn(std::string_view name, std::string_view value, std::string reason) {
  if (find(name) == nullptr) entries_.push_back({std::string(name), std::string(value), std::move(reason)});
}

void KnownKeys::learn(std::string_view name, int64_t value, std::string reason) {
  learn(name, std::to_string(value), std::move(reason));
}

void KnownKeys::learn_list(std::string_view name, std::initializer_list<std::pair<int64_t, int64_t>> runs) {
  std::vector<std::string> items;
  for (const auto& [count, value] : runs) {
    if (count > 0) items.push_back(fmt::format("{}x{}", count, value));
  }
  learn(name, join(items, "/"));
}

void KnownKeys::apply_bounds() {
  for (const Entry& bound : bounds_) {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.name == bound.name; });
    entries_.push_back({bound.name, bound.value});
  }
}

// The parser refuses a setting that is no key. A default that the tensors gave would only lengthen errors.
std::string KnownKeys::line() const {
  std::vector<std::string> settings;
  for (const Entry& entry : entries_) {
    const KeySpec* key = op_.key(entry.name);
    const bool is_shown = entry.is_setting || (key != nullptr && entry.value != key->fallback);
    if (is_shown) settings.push_back(entry.name + '=' + entry.value);
  }
  return fmt::format("{}:{}", op_.name(), join(settings, ","));
}

std::string KnownKeys::message(std::string_view reason) const {
  return fmt::format("{}: {}\n  problem: {}", op_.name(), reason, printable(line()));
}

}  // namespace tilewright
