#include "engine/config/quantization/module_set.h"

#include <algorithm>
#include <cctype>

namespace tilewright {

void ModuleSet::check_count(size_t count, const JsonValue& next) {
  constexpr size_t kMaxPatterns = 4096;
  if (count < kMaxPatterns) return;
  next.refuse(fmt::format("that is past the limit of {} patterns or groups", kMaxPatterns), ErrorKind::unsupported);
}

void ModuleSet::add_pattern(const JsonValue& entry, const auto& compile) {
  check_count(patterns_.size(), entry);
  try {
    patterns_.push_back({compile(), entry});
  } catch (const Error& error) {
    entry.refuse(error.what(), error.kind());
  }
}

void ModuleSet::add_substring(const std::string& text, const JsonValue& entry) {
  add_pattern(entry, [&] { return text::Pattern::literal(text); });
}

void ModuleSet::add_regex(std::string_view regex, const JsonValue& entry) {
  add_pattern(entry, [&] { return text::Pattern::regex(fmt::format("\\A(?:{})", regex)); });
}

void ModuleSet::add_wildcard(std::string_view wildcard, const JsonValue& entry) {
  std::string regex;
  for (const char letter : wildcard) {
    if (letter == '*' || letter == '?') {
      regex += letter == '*' ? ".*" : ".";
      continue;
    }
    if (std::ispunct(static_cast<unsigned char>(letter)) != 0) regex += '\\';
    regex += letter;
  }
  add_regex(regex + "$", entry);
  patterns_.back().start = wildcard.substr(0, wildcard.find_first_of("*?"));
}

bool ModuleSet::has_path_of(std::string_view module) const {
  for (size_t dot = module.find('.'); dot != std::string_view::npos; dot = module.find('.', dot + 1)) {
    if (paths_.contains(module.substr(0, dot)) || paths_.contains(module.substr(dot + 1))) return true;
  }
  return paths_.contains(module);
}

bool ModuleSet::contains(std::string_view module, Clock::time_point deadline) const {
  const auto matches = [&](const Entry& entry) {
    if (!module.starts_with(entry.start)) return false;
    if (Clock::now() > deadline) {
      entry.json.refuse(fmt::format("the patterns take over {} s to match the model's modules", kMatchingTime.count()),
                        ErrorKind::unsupported);
    }
    try {
      return !entry.pattern.find_all(module).empty();
    } catch (const Error&) {
      entry.json.refuse(fmt::format("the pattern backtracks too much on {}", module), ErrorKind::unsupported);
    }
  };
  return names_.contains(module) || has_path_of(module) || std::ranges::any_of(patterns_, matches);
}

}  // namespace tilewright
