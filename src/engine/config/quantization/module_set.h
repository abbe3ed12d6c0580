#pragma once

#include <chrono>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/json/value.h"
#include "text/pattern.h"

namespace tilewright {

// The modules that a list in config.json names. Each maker has its own ways to name them. `entry` is blamed for a
// pattern's faults.
class ModuleSet {
 public:
  using Clock = std::chrono::steady_clock;
  // What a model's patterns may take, and what each module adds to that. A pattern may backtrack for long on every
  // module, and still stay within PCRE2's limits.
  static constexpr std::chrono::seconds kMatchingTime{5};
  static constexpr std::chrono::microseconds kMatchingTimeOfModule{250};

  // Refuses the next pattern, or the next of several sets, if there are too many already.
  static void check_count(size_t count, const JsonValue& next);

  void add_name(const std::string& name) { names_.insert(name); }
  // Whole parts of a module's path: its start, as in model.layers.0, or its end, as in o_proj.
  void add_path(const std::string& path) { paths_.insert(path); }
  void add_substring(const std::string& text, const JsonValue& entry);
  // As Python's re.match: from the start of the name.
  void add_regex(std::string_view regex, const JsonValue& entry);
  // The whole name, with * and ? as in a shell.
  void add_wildcard(std::string_view wildcard, const JsonValue& entry);

  // Throws if a pattern is still being matched at `deadline`.
  bool contains(std::string_view module, Clock::time_point deadline) const;

 private:
  struct Entry {
    text::Pattern pattern;
    JsonValue json;
    std::string start;  // of every match. It spares most calls where each layer has wildcards of its own.
  };

  void add_pattern(const JsonValue& entry, const auto& compile);
  bool has_path_of(std::string_view module) const;

  std::set<std::string, std::less<>> names_, paths_;
  std::vector<Entry> patterns_;
};

}  // namespace tilewright
