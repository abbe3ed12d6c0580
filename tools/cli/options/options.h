#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::cli {

struct Option {
  enum class Kind { flag, single, repeated };

  std::string name;        // "--device", or a word in capitals for an argument that has no flag
  std::string value_name;  // in --help
  std::string help;
  Kind kind = Kind::single;
  bool required = false;
  bool hidden = false;               // from --help
  std::vector<std::string> aliases;  // other programs' names for it
  // Called for each value given. Throws `invalid_input`.
  std::function<void(const std::string&)> assign;
};

// What a command accepts. A variable keeps its value unless its option is given, and --help shows a number's value as
// the default. The `usage` of an option is like "--device D", or "FOLDER" for an argument that has no flag.
class Options {
 public:
  Option& flag(std::string_view usage, bool& value, std::string_view help);
  Option& text(std::string_view usage, std::string& value, std::string_view help);
  Option& text(std::string_view usage, std::optional<std::string>& value, std::string_view help);
  Option& texts(std::string_view usage, std::vector<std::string>& values, std::string_view help);
  Option& integer(std::string_view usage, int64_t& value, int64_t min, int64_t max, std::string_view help);
  Option& real(std::string_view usage, double& value, double min, double max, std::string_view help);
  Option& custom(std::string_view usage, std::function<void(const std::string&)> assign, std::string_view help);

  // The options that many commands have.
  Option& device(std::string& name);
  Option& json(bool& value);

  // Shown at the end of --help. `arguments` follow the command's name.
  void example(std::string_view arguments) { examples_.emplace_back(arguments); }

  const std::vector<Option>& all() const { return options_; }
  const std::vector<std::string>& examples() const { return examples_; }

 private:
  std::vector<Option> options_;
  std::vector<std::string> examples_;
};

}  // namespace tilewright::cli
