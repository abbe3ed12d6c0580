#include "tools/cli/options/arguments.h"

#include <algorithm>
#include <set>
#include <utility>

#include "support/error.h"
#include "support/strings.h"
#include "tools/cli/options/dotted_keys.h"
#include "tools/cli/options/flag_table.h"

namespace tilewright::cli {
namespace {

// As in --name.key.key=value.
struct Flag {
  std::string typed, name;
  std::optional<std::string> keys;
  std::vector<std::string> values;
};

bool is_flag(std::string_view word) { return word.size() > 1 && word[0] == '-' && !parse_real(word); }

bool is_problem_line(std::string_view word) { return word.find('=', word.find(':')) != std::string_view::npos; }

Flag parse_flag(const std::string& word) {
  const size_t equals = word.find('=');
  const std::string head = word.substr(0, equals);
  const size_t dot = head.find('.');
  Flag flag{.typed = head.substr(0, dot)};
  std::ranges::replace(flag.typed, '_', '-');
  flag.name = usual_spelling(flag.typed);
  if (dot != std::string::npos) flag.keys = head.substr(dot + 1);
  if (equals != std::string::npos) flag.values.push_back(word.substr(equals + 1));
  return flag;
}

Takes takes_of(const CLI::Option& option) {
  if (option.get_expected_min() == 0) return Takes::nothing;
  return option.get_type_name().ends_with(" ...") ? Takes::values : Takes::value;
}

// SGLang's M is 10^6, and vLLM's 2^20.
void respell_millions(Flag& flag) {
  constexpr std::string_view kSglangLengths[] = {"--context-length", "--chunked-prefill-size", "--max-total-tokens"};
  if (std::ranges::count(kSglangLengths, flag.name) != 0 && flag.values.front().ends_with('M')) {
    flag.values.front().back() = 'm';
  }
}

class ArgumentSorter {
 public:
  ArgumentSorter(const std::vector<std::string>& words, CLI::App& trial, bool takes_pasted)
      : words_(words), trial_(trial), takes_pasted_(takes_pasted) {}

  SortedArguments run() {
    while (next_ < words_.size() && words_[next_] != "--") {
      const std::string& word = words_[next_++];
      if (is_flag(word)) {
        collecting_refusal([&] { read(parse_flag(word)); });
      } else {
        sorted_.own.push_back(word);
      }
    }
    for (const std::string& name : dotted_.flags()) {
      collecting_refusal([&] { answer({.typed = name, .name = name, .values = {dotted_.json_of(name)}}); });
    }
    sorted_.own.insert(sorted_.own.end(), words_.begin() + static_cast<ptrdiff_t>(next_), words_.end());
    if (refusals_.empty() || wants_help_) return sorted_;
    if (refusals_.size() == 1) fail(ErrorKind::invalid_input, "{}", refusals_.front());
    fail(ErrorKind::invalid_input, "{} flags are refused:\n  {}", refusals_.size(), join(refusals_, "\n  "));
  }

 private:
  template <class Action>
  void collecting_refusal(const Action& action) {
    try {
      action();
    } catch (const Error& error) {
      if (std::ranges::count(refusals_, std::string(error.what())) == 0) refusals_.emplace_back(error.what());
    }
  }

  CLI::Option* own_option(const std::string& name) const { return trial_.get_option_no_throw(name); }
  const PastedFlag* row_of(const std::string& name) const { return takes_pasted_ ? find_pasted_flag(name) : nullptr; }

  void read(Flag flag) {
    const CLI::Option* option = own_option(flag.name);
    const PastedFlag* row = row_of(flag.name);
    if (option == nullptr && row == nullptr) {
      fail(ErrorKind::invalid_input, "{} is not a known flag; see `{} --help`", printable(flag.typed),
           trial_.get_name());
    }
    if (option == nullptr && row->harmless.empty()) {
      fail(ErrorKind::invalid_input, "{}: {}", printable(flag.typed), row->reason);
    }
    const Takes takes = option != nullptr ? takes_of(*option) : row->takes;
    if (takes != Takes::nothing) take_values(flag, takes);
    if (!flag.keys) return answer(std::move(flag));
    if (takes != Takes::value || (option != nullptr && option->get_type_name() != "JSON")) {
      fail(ErrorKind::invalid_input, "{} takes no JSON, so it has no key {}", flag.typed, in_quotes(*flag.keys));
    }
    dotted_.add(flag.name, *flag.keys, flag.values.front());
  }

  void take_values(Flag& flag, Takes takes) {
    if (!flag.values.empty()) return;
    // After a shell variable that was never set, the next flag would be lost, and it may be --api-key=KEY.
    if (next_ == words_.size() || (flag.name != "--prompt" && is_known_long_flag(words_[next_]))) {
      fail(ErrorKind::invalid_input, "{} needs a value", flag.typed);
    }
    do {
      flag.values.push_back(words_[next_++]);
    } while (takes == Takes::values && next_ < words_.size() && !is_flag(words_[next_]) &&
             !is_problem_line(words_[next_]));
  }

  bool is_known_long_flag(const std::string& word) const {
    if (!word.starts_with("--")) return false;
    const std::string name = parse_flag(word).name;
    return own_option(name) != nullptr || row_of(name) != nullptr;
  }

  void answer(Flag flag) {
    CLI::Option* option = own_option(flag.name);
    const PastedFlag* row = row_of(flag.name);
    const std::string value = flag.values.empty() ? "" : flag.values.front();
    if (option != nullptr && (row == nullptr || !row->lists_as_harmless(value))) return keep(std::move(flag), *option);
    if (row->takes == Takes::nothing && !flag.values.empty()) {
      fail(ErrorKind::invalid_input, "{} takes no value", flag.typed);
    }
    if (!row->is_harmless(value))
      fail(ErrorKind::invalid_input, "{} is {}: {}", flag.typed, in_quotes(value), row->reason);
    if (std::ranges::count(sorted_.ignored, flag.typed) == 0) sorted_.ignored.push_back(flag.typed);
  }

  void keep(Flag flag, CLI::Option& option) {
    wants_help_ |= &option == trial_.get_help_ptr();
    if (takes_of(option) == Takes::nothing) {
      sorted_.own.push_back(flag.values.empty() ? flag.name : flag.name + "=" + flag.values.front());
      return;
    }
    refuse_repeat(option);
    respell_millions(flag);
    for (const std::string& value : flag.values) {
      option.clear();
      option.add_result(value)->run_callback();
      sorted_.own.insert(sorted_.own.end(), {flag.name, value});
    }
  }

  // CLI11 would only count them.
  void refuse_repeat(const CLI::Option& option) {
    const bool is_single =
        option.get_expected_max() == 1 && option.get_multi_option_policy() == CLI::MultiOptionPolicy::Throw;
    if (!is_single || seen_.insert(&option).second) return;
    const std::vector<std::string>& names = option.get_lnames();
    fail(ErrorKind::invalid_input, "--{} is given more than once{}", names.front(),
         names.size() > 1 ? "; its spellings are --" + join(names, ", --") : "");
  }

  const std::vector<std::string>& words_;
  CLI::App& trial_;
  bool takes_pasted_;
  size_t next_ = 0;
  bool wants_help_ = false;
  std::set<const CLI::Option*> seen_;
  DottedKeys dotted_;
  SortedArguments sorted_;
  std::vector<std::string> refusals_;
};

}  // namespace

SortedArguments sort_arguments(const std::vector<std::string>& words, CLI::App& trial, bool takes_pasted) {
  return ArgumentSorter(words, trial, takes_pasted).run();
}

}  // namespace tilewright::cli
